//! Runs a command. `serve` and `move-state` are in the modules `serve` and `failover`.

mod check;
mod generate;
mod holdings;
mod limit;
mod listings;
mod log_level;
mod manage;
mod probe;
mod release;
mod top;
mod upgrade;

use std::process::ExitCode;

use crate::arguments::{Arguments, Command};
use crate::{failover, serve};

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    match arguments.command {
        Command::Serve(serve) if arguments.check_upgrade => crate::upgrade::check::answer(&serve)?,
        Command::Serve(arguments) => return Ok(serve::run(&arguments)),
        Command::Check(arguments) => return check::run(arguments.serve),
        Command::Probe(arguments) => probe::run(&arguments)?,
        Command::Status(arguments) => listings::status(&arguments)?,
        Command::Clients(arguments) => listings::clients(&arguments)?,
        Command::Opens(arguments) => listings::opens(&arguments)?,
        Command::Locks(arguments) => listings::locks(&arguments)?,
        Command::Delegations(arguments) => listings::delegations(&arguments)?,
        Command::Top(arguments) => top::run(&arguments)?,
        Command::Limit(arguments) => limit::run(arguments)?,
        Command::Evict(arguments) => manage::evict(arguments)?,
        Command::Release(arguments) => return release::run(&arguments),
        Command::Reload(arguments) => return manage::reload(&arguments),
        Command::LogLevel(arguments) => log_level::run(&arguments)?,
        Command::Upgrade(server) => return upgrade::run(&server),
        Command::Handover(server) => manage::handover(&server)?,
        Command::MoveState(arguments) => failover::move_state(&arguments)?,
        Command::Generate { what } => generate::run(what)?,
    }
    Ok(ExitCode::SUCCESS)
}
