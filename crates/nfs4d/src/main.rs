//! The `nfs4d` program: arguments, signals and output.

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

use std::process::ExitCode;

use arguments::{Arguments, Command};
use commands::{generate, listings, manage, probe, top};
use nfs4_server::WithoutControls;

fn main() -> ExitCode {
    match run(Arguments::from_command_line().command) {
        Ok(code) => code,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            eprint!("{}", error_line(&error));
            ExitCode::FAILURE
        }
    }
}

fn error_line(error: &anyhow::Error) -> String {
    format!("nfs4d: {}\n", WithoutControls(&format!("{error:#}")))
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(arguments) => return Ok(serve::run(&arguments)),
        Command::Check(arguments) => config::exports::check(&arguments)?,
        Command::Probe(arguments) => probe::run(&arguments)?,
        Command::Status(arguments) => listings::status(&arguments)?,
        Command::Clients(arguments) => listings::clients(&arguments)?,
        Command::Opens(arguments) => listings::opens(&arguments)?,
        Command::Locks(arguments) => listings::locks(&arguments)?,
        Command::Top(arguments) => top::run(&arguments)?,
        Command::Evict(arguments) => manage::evict(arguments)?,
        Command::Reload(server) => return manage::reload(&server),
        Command::Handover(server) => manage::handover(&server)?,
        Command::MoveState(arguments) => failover::move_state(&arguments)?,
        Command::Generate { what } => generate::run(what)?,
    }
    Ok(ExitCode::SUCCESS)
}
