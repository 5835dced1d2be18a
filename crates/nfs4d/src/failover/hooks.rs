//! `--on-promote` and `--on-demote`.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use crate::arguments::Serve;
use crate::{systemd, threads};

pub struct Hooks {
    promote: Option<String>,
    demote: Option<String>,
    limit: Duration,
}

impl Hooks {
    pub fn of(arguments: &Serve) -> Self {
        Self {
            promote: arguments.on_promote.clone(),
            demote: arguments.on_demote.clone(),
            limit: arguments.hook_timeout,
        }
    }

    /// Dropping the future kills the command.
    pub async fn promote(&self, unfenced: &[String]) -> anyhow::Result<()> {
        let run = self.run("--on-promote", self.promote.as_deref(), unfenced);
        run.await.context("--on-promote failed")
    }

    /// Logs a failure, and gives whether it succeeded.
    pub async fn demote(&self) -> bool {
        let outcome = self.run("--on-demote", self.demote.as_deref(), &[]).await;
        outcome
            .inspect_err(|error| tracing::warn!("--on-demote failed: {error}"))
            .is_ok()
    }

    async fn run(
        &self,
        flag: &'static str,
        script: Option<&str>,
        unfenced: &[String],
    ) -> anyhow::Result<()> {
        let Some(script) = script else {
            return Ok(());
        };
        let (output, into_output) = io::pipe()?;
        threads::start("hook", move || log_lines(flag, output))?;
        let mut command = Command::new("/bin/sh");
        systemd::hide_from(command.as_std_mut());
        command
            .args(["-c", script])
            .env("NFS4D_UNFENCED", unfenced.join(" "))
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(into_output.try_clone()?)
            .stderr(into_output);
        let mut shell = Shell(command.spawn()?);
        let status = tokio::time::timeout(self.limit, shell.0.wait()).await;
        let status = status.map_err(|_| anyhow!("it took longer than {:?}", self.limit))??;
        ensure!(status.success(), "{status}");
        Ok(())
    }
}

/// One that has not ended by itself is killed, with all that it has started.
struct Shell(Child);

impl Drop for Shell {
    fn drop(&mut self) {
        if let Some(id) = self.0.id() {
            let _ = killpg(Pid::from_raw(id as i32), Signal::SIGKILL);
        }
    }
}

fn log_lines(flag: &str, output: PipeReader) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        tracing::info!("{flag}: {}", String::from_utf8_lossy(&line));
    }
}
