//! A FUSE daemon as a child process.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::{POLL, TIMEOUT};

/// How long a daemon gets to notice by itself that its file system was unmounted.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The daemon is killed on drop.
pub struct Daemon(Child);

impl Daemon {
    /// Runs a command that stays in the foreground, and waits until it is `ready`.
    pub fn start(command: &mut Command, log: &Path, ready: impl Fn() -> bool) -> Self {
        let file = File::create(log).unwrap();
        command.stdin(Stdio::null());
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let spawned = command.spawn();
        let mut daemon = Self(spawned.unwrap_or_else(|error| panic!("{command:?}: {error}")));
        let start = Instant::now();
        while !ready() {
            if daemon.ends_within(POLL) || start.elapsed() > TIMEOUT {
                panic!("{command:?}: {:?}", fs::read_to_string(log));
            }
        }
        daemon
    }

    /// Lets the daemon flush its cache and exit. Unmount first.
    pub fn stop(mut self) {
        if !self.ends_within(EXIT_TIMEOUT) {
            // Another test's mount namespace holds a copy of the mount.
            let pid = Pid::from_raw(self.0.id().try_into().unwrap());
            kill(pid, Signal::SIGTERM).unwrap();
            assert!(self.ends_within(TIMEOUT), "a FUSE daemon ignores SIGTERM");
        }
    }

    /// SIGSTOP. Call this after starting the server, so that the guard is dropped first: a server
    /// cannot exit while it waits for the daemon.
    pub fn pause(&self) -> Paused {
        let pid = Pid::from_raw(self.0.id().try_into().unwrap());
        kill(pid, Signal::SIGSTOP).unwrap();
        waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
        Paused(pid)
    }

    fn ends_within(&mut self, limit: Duration) -> bool {
        let start = Instant::now();
        while self.0.try_wait().unwrap().is_none() {
            if start.elapsed() >= limit {
                return false;
            }
            thread::sleep(POLL);
        }
        true
    }
}

/// Sends SIGCONT to a stopped daemon on drop.
pub struct Paused(Pid);

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
