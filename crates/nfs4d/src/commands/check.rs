//! `nfs4d check`.

use std::collections::HashSet;
use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use nfs4_export::policy::{Diagnostic, ExportsFile, KnownHosts};
use nfs4_server::{Config, Finding, Server, WithoutControls};

use crate::arguments::Serve;
use crate::config::addresses::Addresses;
use crate::config::{configure, limits, security, state_dir};
use crate::output::{self, StdoutClosed};

pub fn run(mut arguments: Serve) -> anyhow::Result<ExitCode> {
    let path = settle_on_file(&mut arguments)?;
    security::reexec_with_keytab(&arguments)?;
    let addresses = Addresses::of(&arguments)?.to_bind();
    let given = arguments.state_dir.as_deref();
    // A user without a home has no default, and nothing is needed from there.
    let state_dir = match state_dir::resolve(given, addresses[0].port()) {
        Ok(_) => state_dir::for_server(given, &addresses)?,
        Err(_) => PathBuf::new(),
    };
    let mut config = configure(Config::new([], state_dir), &arguments)?;
    config.limits = limits(&arguments)?;

    let mut file = ExportsFile::read_all(&path, &mut KnownHosts::default());
    config.exports = std::mem::take(&mut file.exports);
    let findings = Server::check_exports(&mut config, arguments.health_timeout)?;
    let place = |it: Finding| file.diagnostic_at(it.export, it.rule, it.message);
    let refusals = Vec::from_iter(findings.refusals.into_iter().map(place));
    let warnings = Vec::from_iter(findings.warnings.into_iter().map(place));
    let other_files = Server::check_other_files(&config);
    let is_good = file.errors.is_empty() && refusals.is_empty() && other_files.is_ok();
    if let Err(error) = other_files {
        eprint!("{}", output::error_line(&error.into()));
    }
    report(&file, &refusals, &warnings);

    file.exports = config.exports;
    if file.exports.is_empty() && file.errors.is_empty() {
        let path = path.to_string_lossy();
        eprintln!(
            "nfs4d: warning: {}: it names no export",
            WithoutControls(&path)
        );
    }
    // Without its bad lines, the table would pass for the whole.
    let printed = file
        .errors
        .is_empty()
        .then(|| output::print(file.to_string()));
    match printed {
        // A reader that leaves early must not turn the status into success.
        Some(Err(error)) if !error.is::<StdoutClosed>() => Err(error),
        _ if is_good => Ok(ExitCode::SUCCESS),
        _ => Ok(ExitCode::FAILURE),
    }
}

/// FILE overrides `NFS4D_EXPORTS`, and then stands where `--exports` would.
fn settle_on_file(arguments: &mut Serve) -> anyhow::Result<PathBuf> {
    if let Some(file) = arguments.dir.take() {
        let variable = env::var_os("NFS4D_EXPORTS").map(PathBuf::from);
        ensure!(
            arguments.exports == variable,
            "give FILE or --exports, not both"
        );
        arguments.exports = Some(file);
    }
    arguments.exports.clone().context("give an exports file")
}

/// In the order of the lines. A line that cannot be read gets only that said of it.
fn report(file: &ExportsFile, refusals: &[Diagnostic], warnings: &[Diagnostic]) {
    let unread = HashSet::<_>::from_iter(file.errors.iter().map(|it| (&it.file, it.line)));
    let warnings = file
        .warnings
        .iter()
        .chain(warnings)
        .map(|it| ("warning: ", it));
    let others = refusals.iter().map(|it| ("", it)).chain(warnings);
    let others = others.filter(|(_, it)| !unread.contains(&(&it.file, it.line)));
    let mut all = Vec::from_iter(file.errors.iter().map(|it| ("", it)).chain(others));
    all.sort_by_key(|&(_, it)| (&it.file, it.line));
    all.dedup_by(|(_, a), (_, b)| (&a.file, a.line, &a.message) == (&b.file, b.line, &b.message));
    for (kind, it) in all {
        eprintln!("nfs4d: {kind}{}", WithoutControls(&it.to_string()));
    }
}
