//! The `nfs4d` program. Start at `commands`, which runs each command, or at `serve`.

// Much of the command line and the control protocol is there for failover alone.
#![cfg_attr(not(feature = "etcd"), allow(dead_code))]

mod arguments;
mod commands;
mod config;
mod control;
mod endpoints;
#[cfg_attr(not(feature = "etcd"), path = "failover/absent.rs")]
mod failover;
mod output;
mod process;
mod serve;
mod upgrade;

use std::process::ExitCode;

use arguments::Arguments;

fn main() -> ExitCode {
    match commands::run(Arguments::from_command_line()) {
        Ok(code) => code,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            eprint!("{}", output::error_line(&error));
            ExitCode::FAILURE
        }
    }
}
