//! The `nfs4d` program as it is shipped, for the parts that the library lacks: the log, the exports
//! file and the administrator's commands.

use std::env;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::tempfile;

use super::{Process, RunningServer};
use crate::poll::poll;

/// Longer than the program's commands wait for their server.
const TIMEOUT: Duration = Duration::from_secs(90);
/// No client of a benchmark should lapse.
pub(crate) const LEASE: Duration = Duration::from_secs(600);

/// The program, a state directory and an exports file.
pub(crate) struct Program {
    path: PathBuf,
    state: PathBuf,
    exports: PathBuf,
    /// At first, any free port on loopback.
    pub(crate) listen: SocketAddr,
}

impl Program {
    /// Without a `path`, it takes the `nfs4d` beside the running program.
    pub(crate) fn find(path: Option<&Path>, state: PathBuf) -> Result<Self> {
        let path = match path {
            Some(path) => path.to_owned(),
            None => env::current_exe()?.with_file_name("nfs4d"),
        };
        let path = path.canonicalize().with_context(|| {
            format!("cannot find {}: build it, or give --nfs4d", path.display())
        })?;
        Ok(Self {
            path,
            exports: state.with_file_name("exports"),
            state,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
        })
    }

    /// Writes the exports file.
    pub(crate) fn export(&self, directories: &[PathBuf]) -> Result<()> {
        let rule = "127.0.0.0/8(rw,insecure,no_root_squash)";
        let line = |path: &PathBuf| format!("\"{}\" {rule}\n", path.display());
        let table: String = directories.iter().map(line).collect();
        Ok(fs::write(&self.exports, table)?)
    }

    /// Returns once the server listens. Without a `log`, its log is shown only if the start fails.
    pub(crate) async fn serve(
        &self,
        descriptors: u64,
        flags: &[String],
        log: Option<Stdio>,
    ) -> Result<RunningServer> {
        let (banner, mut complaints) = (tempfile()?, tempfile()?);
        let mut command = Process::command("prlimit");
        command
            .arg(format!("--nofile={descriptors}"))
            .arg(&self.path)
            .arg("serve")
            .arg(format!("--listen={}", self.listen))
            .arg(format!("--lease={}", LEASE.as_secs()))
            .arg("--exports")
            .arg(&self.exports)
            .args(flags)
            .stdout(banner.try_clone()?)
            .stderr(log.unwrap_or(complaints.try_clone()?.into()));
        let mut process = self.spawn(command)?;
        let address = poll(TIMEOUT, || {
            if process.0.try_wait()?.is_some() {
                bail!("{}", contents(&mut complaints)?.trim());
            }
            let mut start = [0; 4096];
            let length = banner.read_at(&mut start, 0)?;
            let text = String::from_utf8_lossy(&start[..length]);
            let line = text.split_once('\n').map(|(line, _)| line);
            Ok(line.and_then(|line| line.rsplit(' ').next()?.parse().ok()))
        });
        let address = address.await.context("nfs4d did not start")?;
        Ok(RunningServer { address, process })
    }

    /// Runs an administrator's command, and returns its output.
    pub(crate) async fn ask(&self, words: &[&str]) -> Result<String> {
        let mut output = tempfile()?;
        let mut command = Process::command(&self.path);
        command.args(words).stdout(output.try_clone()?);
        command.stderr(output.try_clone()?);
        let mut process = self.spawn(command)?;
        let status = poll(TIMEOUT, || Ok(process.0.try_wait()?)).await;
        let status = status.with_context(|| format!("nfs4d {} did not end", words[0]))?;
        let output = contents(&mut output)?;
        let last = output.lines().last().unwrap_or_default();
        ensure!(status.success(), "nfs4d {} failed: {last}", words[0]);
        Ok(output)
    }

    /// One of the counts in `nfs4d status`.
    pub(crate) async fn count(&self, field: &str) -> Result<usize> {
        let status: Value = serde_json::from_str(&self.ask(&["status", "--json"]).await?)?;
        let count = status[field].as_u64();
        Ok(count.with_context(|| format!("the status has no {field}"))? as usize)
    }

    fn spawn(&self, mut command: Command) -> Result<Process> {
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"NFS4D_") {
                command.env_remove(name);
            }
        }
        let child = command.arg("--state-dir").arg(&self.state).spawn();
        Ok(Process(child.context("cannot run sh")?))
    }
}

fn contents(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}
