//! The program's own threads. They are separate from the server's, so they work when those hang.

use std::sync::LazyLock;
use std::{io, process, thread};

use nfs4_export::{BackgroundTask, BackgroundTasks, Importance};

use crate::process::log;

/// The background tasks of the program and its server. After one fails, the state in memory cannot
/// be trusted, so the process exits as in a crash, and clients reclaim after the restart.
pub static TASKS: LazyLock<BackgroundTasks> = LazyLock::new(|| {
    BackgroundTasks::new(|_| {
        log::flush();
        process::exit(1)
    })
});

pub fn start(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(work)?;
    Ok(())
}

/// Starts a thread that lasts as long as the server.
pub fn start_task(
    name: &'static str,
    work: impl FnOnce(&BackgroundTask) + Send + 'static,
) -> io::Result<()> {
    start(name, move || work(&TASKS.add(name, Importance::Auxiliary)))
}

/// Runs `work` on the calling thread if no new thread can be started.
pub fn start_or_run<F: FnOnce() + Send + 'static>(name: &str, work: F) {
    let (sender, receiver) = std::sync::mpsc::channel::<F>();
    let _ = start(name, move || receiver.into_iter().for_each(|work| work()));
    if let Err(unsent) = sender.send(work) {
        (unsent.0)();
    }
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;
    use crate::arguments::{LogFormat, LogLevel};

    /// The test runs itself again, since it ends its process.
    #[test]
    fn a_task_that_fails_is_logged_and_ends_the_process() {
        const IS_CHILD: &str = "NFS4D_TEST_CHILD";
        if env::var_os(IS_CHILD).is_some() {
            log::start(LogFormat::Text, LogLevel::Info);
            start_task("faulty", |task| task.step(|| panic!("a fault"))).unwrap();
            return thread::sleep(std::time::Duration::from_secs(60));
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.arg("a_task_that_fails").env(IS_CHILD, "1");
        let output = child.env("RUST_BACKTRACE", "0").output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{log}");
        assert!(log.contains("a fault") && log.contains("`faulty` panicked, and cannot go on"));
    }
}
