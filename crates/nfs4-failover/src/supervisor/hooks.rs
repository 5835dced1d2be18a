//! `--on-promote` and `--on-demote`.

use std::cell::RefCell;
use std::fs::{self, DirEntry};
use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use super::command;

const POLL: Duration = Duration::from_millis(10);

pub struct Hooks {
    on_promote: Option<String>,
    on_demote: Option<String>,
    timeout: Duration,
    /// The process groups of failed hooks. A system call such as a mount can outlast SIGKILL.
    killed: RefCell<Vec<Pid>>,
}

impl Hooks {
    pub fn new(on_promote: Option<String>, on_demote: Option<String>, timeout: Duration) -> Self {
        Self {
            on_promote,
            on_demote,
            timeout,
            killed: RefCell::default(),
        }
    }

    /// Dropping the future kills the command.
    pub(super) async fn promote(&self, unfenced: &[String]) -> anyhow::Result<()> {
        let run = self.run("--on-promote", &self.on_promote, unfenced);
        run.await.context("--on-promote failed")
    }

    /// Logs a failure, and returns whether the hook succeeded.
    pub(super) async fn demote(&self) -> bool {
        let earlier = timeout(self.timeout, self.until_killed_are_gone()).await;
        let earlier = earlier.map_err(|_| anyhow!("a hook that was killed has not ended"));
        let outcome = self.run("--on-demote", &self.on_demote, &[]).await;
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
        script: &Option<String>,
        unfenced: &[String],
    ) -> anyhow::Result<()> {
        let Some(script) = script else {
            return Ok(());
        };
        let (output, into_output) = io::pipe()?;
        let logger = thread::Builder::new().name("hook".into());
        logger.spawn(move || log_lines(flag, output))?;
        let mut command = command("/bin/sh");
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
        let limit = self.timeout;
        let status = timeout(limit, shell.wait()).await;
        let status = status.map_err(|_| anyhow!("it took longer than {limit:?}"))??;
        ensure!(status.success(), "{status}");
        group.id = None;
        Ok(())
    }
}

/// Dropping it kills a hook and all that the hook has started, unless `id` was cleared on success.
struct ProcessGroup<'a> {
    id: Option<Pid>,
    killed: &'a RefCell<Vec<Pid>>,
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

/// Zombies do not count, because a container may have no process that reaps them.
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
