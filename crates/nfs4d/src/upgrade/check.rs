//! Finding out whether the installed program could start, while the old one still serves.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nfs4_server::{Config, Server};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::invocation::Invocation;
use crate::arguments::Serve;
use crate::config::exports::ExportsSource;
use crate::config::{configure, limits, security};
use crate::control::reports::Checked;
use crate::output;
use crate::process::{privileges, threads};

const FLAG: &str = "--check-upgrade";
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;

/// Runs `file` as a child, which must [`answer`]. The calling thread's ambient capabilities are raised.
pub fn ask(invocation: &Invocation, file: &Path, state_dir: &Path) -> anyhow::Result<Checked> {
    // Unlike pipes, these need no reader while the child runs.
    let in_memory = || memfd_create("check", MemfdFlags::CLOEXEC).map(File::from);
    let (report, errors) = (in_memory()?, in_memory()?);
    let mut command = invocation.child(file, FLAG)?;
    // The default depends on the port, which the child does not open.
    command.env("NFS4D_STATE_DIR", state_dir);
    command.stdin(Stdio::null());
    command.stdout(report.try_clone()?);
    command.stderr(errors.try_clone()?);
    privileges::keep_across_exec();
    let status = wait_for(command.spawn().context("cannot run it")?)?;

    let checked = serde_json::from_str::<Checked>(&text_of(report)?).ok();
    let Some(checked) = checked.filter(|_| status.is_none_or(|it| it.success())) else {
        let errors = text_of(errors)?;
        match errors.lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) if line.contains(FLAG) => {
                bail!("it is too old to take over; restart instead")
            }
            Some(line) => bail!("{}", line.trim_start_matches("nfs4d: ")),
            None => match status.filter(|it| !it.success()) {
                Some(status) => bail!("it ended with {status}"),
                None => bail!("it did not answer as nfs4d does"),
            },
        }
    };
    ensure!(
        privileges::permitted()?.bits() & !checked.capabilities == 0,
        "it would lack capabilities that the server has"
    );
    Ok(checked)
}

/// There is no status if the server was started with SIGCHLD ignored.
fn wait_for(mut child: Child) -> anyhow::Result<Option<ExitStatus>> {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        match child.try_wait() {
            Ok(None) => thread::sleep(POLL),
            ended => return Ok(ended.ok().flatten()),
        }
    }
    let _ = child.kill();
    // It may be waiting for a disk.
    let _ = threads::start("control", move || drop(child.wait()));
    bail!("its check has not ended in {TIMEOUT:?}")
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// `nfs4d --check-upgrade serve`. It opens no port, and changes nothing that the server uses.
pub fn answer(arguments: &Serve) -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    security::reexec_with_keytab(arguments)?;
    let state_dir = arguments.state_dir.as_ref().context("give --state-dir")?;
    let limits = limits(arguments)?;
    let source = ExportsSource::of(arguments)?;
    let (exports, mut warnings) = source.read()?;
    // The old program may know its last addresses, and clients would wait out the next attempt.
    if let Some(host) = source.unanswered_host() {
        bail!("the name service does not answer for `{host}`");
    }
    let config = Config::new(exports, std::path::absolute(state_dir)?);
    let mut config = configure(config, arguments)?;
    config.limits = limits;
    std::env::set_current_dir("/")?;
    warnings.extend(Server::check(&config)?.iter().map(ToString::to_string));
    output::print_json(&Checked {
        warnings,
        capabilities: privileges::permitted()?.bits(),
    })
}
