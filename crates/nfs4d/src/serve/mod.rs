//! `nfs4d serve`: `start.rs` starts the server, and `serving.rs` waits for a signal or an upgrade.

mod banner;
mod exports_watch;
mod running;
mod serving;
mod start;
mod write_advice;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::anyhow;

use crate::arguments::{LogFormat, Serve};
use crate::config::security;
use crate::failover::{self, SupervisorLink};
use crate::output;
use crate::process::{log, threads};
use crate::upgrade::handoff::Handoff;
use start::{Origin, start};

pub fn run(arguments: &Serve) -> ExitCode {
    log::start(arguments.log_format, arguments.log_level);
    let _task = threads::TASKS.fail_on_panic("main");
    let outcome = serve_or_supervise(arguments);
    match (&outcome, arguments.log_format) {
        (Ok(()), _) => {}
        // A JSON log must hold nothing but JSON.
        (Err(error), LogFormat::Json) => tracing::error!("{error:#}"),
        (Err(error), LogFormat::Text) => log::write_last_line(&output::error_line(error)),
    }
    log::flush();
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve_or_supervise(arguments: &Serve) -> anyhow::Result<()> {
    // First, because inherited descriptors are closed on exec once they have been taken.
    let has_keytab = security::reexec_with_keytab(arguments);
    if let Some(handoff) = Handoff::receive()? {
        let take_over = || has_keytab.and_then(|()| start(arguments, Origin::Upgrade(&handoff)));
        let started = catch_unwind(AssertUnwindSafe(take_over));
        return match started.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            Ok(serving) => {
                handoff.report_serving();
                serving.run()
            }
            Err(error) => Err(handoff.go_back(error)),
        };
    }
    has_keytab?;
    match SupervisorLink::from_environment()? {
        Some(supervisor) => start(arguments, Origin::Supervisor(&supervisor))?.run(),
        None if arguments.etcd.group.is_some() => failover::supervise(arguments),
        None => start(arguments, Origin::CommandLine)?.run(),
    }
}
