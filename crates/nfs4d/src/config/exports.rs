//! The exports that the arguments name: one directory, or an exports file.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, ensure};
use nfs4_export::policy::{
    Clients, ExportSpec, ExportsFile, HostError, KnownHosts, Options, ParsedOptions,
};
use parking_lot::Mutex;

use crate::arguments::Serve;

/// Where the exports are read from, at the start and at each reload.
pub struct ExportsSource {
    origin: Origin,
    hosts: Mutex<KnownHosts>,
    /// Whether the exports file has ever been there.
    had_file: AtomicBool,
}

enum Origin {
    Directory {
        path: PathBuf,
        parsed: ParsedOptions,
        allowed: Vec<Clients>,
    },
    File(PathBuf),
}

impl ExportsSource {
    pub fn of(arguments: &Serve) -> anyhow::Result<Self> {
        Self::locating(arguments, |dir| {
            let path = dir.canonicalize()?;
            ensure!(path.is_dir(), "it is not a directory");
            Ok(path)
        })
    }

    /// For checking the arguments while DIR may not exist yet.
    pub fn before_mounting(arguments: &Serve) -> anyhow::Result<Self> {
        Self::locating(arguments, |dir| Ok(std::path::absolute(dir)?))
    }

    fn locating(
        arguments: &Serve,
        locate: fn(&Path) -> anyhow::Result<PathBuf>,
    ) -> anyhow::Result<Self> {
        let (hosts, had_file) = Default::default();
        if let Some(file) = &arguments.exports {
            let origin = Origin::File(std::path::absolute(file)?);
            return Ok(Self {
                origin,
                hosts,
                had_file,
            });
        }
        let mut parsed = ParsedOptions::from(Options::default())
            .with("rw")?
            .with(&arguments.options.join(","))?;
        parsed.options.is_root = true;
        let dir = arguments.dir.as_ref();
        let dir = dir.context("give a directory or --exports")?;
        let path = locate(dir).with_context(|| format!("cannot serve {}", dir.display()))?;
        parsed.refuse_referral_at_root(&path)?;
        let allowed = arguments.allow.iter().map(|text| Clients::parse(text));
        let allowed = allowed.collect::<Result<_, _>>().context("--allow")?;
        let origin = Origin::Directory {
            path,
            parsed,
            allowed,
        };
        Ok(Self {
            origin,
            hosts,
            had_file,
        })
    }

    /// Reads the exports and resolves their host names. Also returns the warnings, which it has
    /// logged.
    pub fn read(&self) -> anyhow::Result<(Vec<ExportSpec>, Vec<String>)> {
        let mut hosts = self.hosts.lock();
        let (exports, warnings): (_, Vec<_>) = match &self.origin {
            Origin::Directory {
                path,
                parsed,
                allowed,
            } => {
                let mut export = ExportSpec::new(path.clone());
                let warn = |option| format!("the option `{option}` has no effect");
                let mut warnings: Vec<_> = parsed.ignored.iter().map(warn).collect();
                hosts.begin_table();
                let loopback = Clients::loopback().into_iter();
                for mut clients in loopback.chain(allowed.iter().cloned()) {
                    if let Clients::Host(host) = &mut clients
                        && let Err(error) = hosts.look_up(host)
                    {
                        if matches!(error, HostError::NoSuchName(_)) {
                            return Err(error).context("--allow");
                        }
                        warnings.push(format!("--allow: {error}"));
                    }
                    export.add(clients, parsed.clone());
                }
                (vec![export], warnings)
            }
            Origin::File(path) => {
                self.require_file()?;
                let file = ExportsFile::read(path, &mut hosts)?;
                self.require_file()?;
                let warnings = file.warnings.iter().map(ToString::to_string).collect();
                (file.exports, warnings)
            }
        };
        warnings.iter().for_each(|it| tracing::warn!("{it}"));
        Ok((exports, warnings))
    }

    /// The exports file may be missing from the start. If it goes later, that is taken for a mistake.
    pub fn require_file(&self) -> anyhow::Result<()> {
        if let Origin::File(path) = &self.origin {
            let is_there = path.symlink_metadata().is_ok();
            let was_there = self.had_file.fetch_or(is_there, SeqCst);
            ensure!(
                is_there || !was_there,
                "{}: No such file any more; restore it, or make an empty one to end its exports",
                path.display()
            );
        }
        Ok(())
    }

    /// A host of the last read for which the name service has never answered.
    pub fn unanswered_host(&self) -> Option<String> {
        self.hosts.lock().unanswered().map(Into::into)
    }

    pub fn path(&self) -> &Path {
        match &self.origin {
            Origin::Directory { path, .. } | Origin::File(path) => path,
        }
    }
}
