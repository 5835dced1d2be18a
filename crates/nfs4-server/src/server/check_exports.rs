//! Finding each export that a start would refuse or skip, by the steps that a start takes. It needs
//! no state directory, and writes nothing to one.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use nfs4_export::policy::{ExportSpec, Options};
use nfs4_export::{BlockingPool, Exports, MayWait, ProblemKind, ServedExport, SetupError};

use super::check::ScratchDir;
use super::{Server, StartError};
use crate::config::Config;
use crate::nfs4::exports::squashing_advice;
use crate::rpc::security::{Security, SecurityError};

const THREADS: usize = 64;

/// What is wrong with a rule, which is given by its export's position and its own.
pub struct Finding {
    pub export: usize,
    pub rule: usize,
    pub message: String,
}

#[derive(Default)]
pub struct Findings {
    /// The server would not start, or would not serve the export.
    pub refusals: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Finding {
    fn new(export: usize, rule: usize, message: impl ToString) -> Self {
        let message = message.to_string();
        Self {
            export,
            rule,
            message,
        }
    }
}

impl Server {
    /// Also sets the anonymous ids in `config` to those that would take effect. An export whose file
    /// system does not answer within `timeout` is refused.
    pub fn check_exports(config: &mut Config, timeout: Duration) -> Result<Findings, StartError> {
        let scratch = ScratchDir::temporary(&config.state_dir)?;
        let exports = scratch.exports()?;
        let mut findings = Findings::default();
        findings.check_security(config);
        findings.check_paths(config, &exports, timeout);
        findings.apply_anonymous_ids(&mut config.exports, &exports);
        Ok(findings)
    }

    /// Checks the files that concern no export in particular: the certificates and the audit log.
    pub fn check_other_files(config: &Config) -> Result<(), StartError> {
        security(config).prepare(&[])?;
        Ok(config.audit.iter().try_for_each(|it| it.check())?)
    }
}

fn security(config: &Config) -> Security {
    Security::new(config.tls.clone(), config.limits.contexts)
}

impl Findings {
    fn check_security(&mut self, config: &Config) {
        let needs_any = |it: &Options| {
            it.transports != Default::default() || it.flavors().any(|it| it.flavor.is_kerberos())
        };
        let security = security(config);
        for (export, spec) in config.exports.iter().enumerate() {
            let rules = spec.rules.iter().enumerate();
            for (position, rule) in rules.filter(|(_, it)| needs_any(&it.options)) {
                let mut alone = ExportSpec::new(spec.path.clone());
                alone.rules.push(rule.clone());
                match security.prepare(&[alone]) {
                    Ok(()) | Err(SecurityError::TlsFile { .. }) => {}
                    Err(error) => self.refusals.push(Finding::new(export, position, error)),
                }
            }
        }
    }

    fn check_paths(&mut self, config: &Config, exports: &Exports, timeout: Duration) {
        let real_paths = look_at_paths(&config.exports, exports, timeout);
        let state_dir = config.state_dir.canonicalize().ok();
        let (mut specs, mut positions) = (Vec::new(), HashMap::<&Path, _>::new());
        for (export, spec) in config.exports.iter().enumerate() {
            let refusal = match (real_paths.get(&export), &state_dir) {
                (None, _) => SetupError::Export {
                    path: spec.path.clone(),
                    cause: std::io::Error::other("its file system does not answer"),
                },
                (Some(real), Some(state_dir)) if real.starts_with(state_dir) => {
                    SetupError::InsideStateDir(real.clone())
                }
                (Some(real), _) => {
                    specs.push(spec.clone());
                    positions.insert(&spec.path, export);
                    positions.entry(real).or_insert(export);
                    continue;
                }
            };
            self.refusals.push(Finding::new(export, 0, refusal));
        }

        #[expect(clippy::disallowed_methods, reason = "no request is being served")]
        exports.load(&specs, MayWait::here());
        let at =
            |path: &Path, message| Finding::new(*positions.get(path).unwrap_or(&0), 0, message);
        for problem in exports.problems(timeout) {
            if let ProblemKind::Skipped(reason) | ProblemKind::Waiting(reason) = problem.kind {
                self.refusals.push(at(&problem.path, reason));
            }
        }
        if exports.abilities().switch_ids {
            let advice =
                |it: ServedExport| Some(at(&it.spec.path, squashing_advice(exports, &it)?));
            self.warnings
                .extend(exports.served().into_iter().filter_map(advice));
        }
    }

    fn apply_anonymous_ids(&mut self, specs: &mut [ExportSpec], exports: &Exports) {
        for (export, spec) in specs.iter_mut().enumerate() {
            for (position, rule) in spec.rules.iter_mut().enumerate() {
                let (options, (uid, gid)) = (rule.options, exports.anonymous_ids(&rule.options));
                if (uid, gid) != (options.anon_uid, options.anon_gid) {
                    (rule.options.anon_uid, rule.options.anon_gid) = (uid, gid);
                    let message = format!(
                        "a server run by this user cannot change its ids, so `all_squash` lets every client act as uid {uid}"
                    );
                    self.warnings.push(Finding::new(export, position, message));
                }
            }
        }
    }
}

/// Gives the real path of each export, or else the path as it is written. Leaves out those whose
/// file systems hang, as a load would with them.
fn look_at_paths(
    specs: &[ExportSpec],
    exports: &Exports,
    timeout: Duration,
) -> HashMap<usize, PathBuf> {
    let pool = BlockingPool::for_closures(exports.threads(), None, THREADS);
    let (answer, answers) = mpsc::channel();
    for (export, spec) in specs.iter().enumerate() {
        let (answer, path, mount_point) =
            (answer.clone(), spec.path.clone(), spec.mount_point.clone());
        pool.submit(Box::new(move || {
            let _ = mount_point.map(|it| it.canonicalize());
            let _ = rustix::fs::statfs(&path);
            let _ = fs::read_dir(&path).map(|mut entries| entries.next());
            let _ = answer.send((export, path.canonicalize().unwrap_or(path)));
        }));
    }
    drop(answer);
    std::iter::from_fn(|| answers.recv_timeout(timeout).ok()).collect()
}
