//! `--on-promote` and `--on-demote`.

use std::cell::RefCell;
use std::fs::{self, DirEntry};
use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::arguments::Serve;
use crate::endpoints::systemd;
use crate::process::threads;

const POLL: Duration = Duration::from_millis(10);

pub struct Hooks {
    promote: Option<String>,
    demote: Option<String>,
    limit: Duration,
    /// The process groups of failed commands. A system call such as a mount outlasts the signal.
    killed: RefCell<Vec<Pid>>,
}

impl Hooks {
    pub fn of(arguments: &Serve) -> Self {
        Self {
            promote: arguments.on_promote.clone(),
            demote: arguments.on_demote.clone(),
            limit: arguments.hook_timeout,
            killed: RefCell::default(),
        }
    }

    /// Dropping the future kills the command.
    pub async fn promote(&self, unfenced: &[String]) -> anyhow::Result<()> {
        let run = self.run("--on-promote", self.promote.as_deref(), unfenced);
        run.await.context("--on-promote failed")
    }

    /// Logs a failure, and gives whether it succeeded.
    pub async fn demote(&self) -> bool {
        let earlier = timeout(self.limit, self.until_killed_are_gone()).await;
        let earlier = earlier.map_err(|_| anyhow!("a hook that was killed has not ended"));
        let outcome = self.run("--on-demote", self.demote.as_deref(), &[]).await;
        outcome
            .and(earlier)
            .inspect_err(|error| tracing::warn!("--on-demote failed: {error}"))
            .is_ok()
    }

    async fn until_killed_are_gone(&self) {
        loop {
            self.killed.borrow_mut().retain(|&group| has_members(group));
            if self.killed.borrow().is_empty() {
                return;
            }
            sleep(POLL).await;
        }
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
        let mut shell = command.spawn()?;
        let mut group = ProcessGroup {
            id: shell.id().map(|id| Pid::from_raw(id as i32)),
            killed: &self.killed,
        };
        let status = timeout(self.limit, shell.wait()).await;
        let status = status.map_err(|_| anyhow!("it took longer than {:?}", self.limit))??;
        ensure!(status.success(), "{status}");
        group.spare();
        Ok(())
    }
}

/// A command that does not succeed is killed, with all that it has started.
struct ProcessGroup<'a> {
    id: Option<Pid>,
    killed: &'a RefCell<Vec<Pid>>,
}

impl ProcessGroup<'_> {
    fn spare(&mut self) {
        self.id = None;
    }
}

impl Drop for ProcessGroup<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id
            && killpg(id, Signal::SIGKILL).is_ok()
        {
            self.killed.borrow_mut().push(id);
        }
    }
}

/// Zombies do not count, since in a container nobody may ever reap them.
fn has_members(group: Pid) -> bool {
    let is_member = |process: DirEntry| {
        let stat = fs::read(process.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let (state, its_group) = (fields.next()?, fields.nth(1)?);
        Some(state != "Z" && its_group.parse() == Ok(group.as_raw()))
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(is_member).any(|is_member| is_member)
}

fn log_lines(flag: &str, output: PipeReader) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        tracing::info!("{flag}: {}", String::from_utf8_lossy(&line));
    }
}
