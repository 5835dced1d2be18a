//! The `nfs4-bench` program.

mod arguments;
mod data_path;
mod metadata;
mod output;
mod scale;
mod statistics;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use nfs4_bench::connect::resolve;
use nfs4_bench::data_path::{WORKLOADS, Workload};
use nfs4_bench::runtime::block_on;
use nfs4_bench::servers::nfs4d;

use arguments::{Arguments, Command};
use data_path::{Target, alone, beside_baselines, beside_ganesha, run_all};
use output::print;

fn main() -> ExitCode {
    let outcome = run().inspect_err(|error| eprintln!("nfs4-bench: {error:#}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    if nfs4d::serve_if_asked()? {
        return Ok(());
    }
    let Arguments { command, settings } = Arguments::parse();
    let comparisons = match command {
        Command::List => {
            let describe = |it: &Workload| print(&format!("{:<16} {}", it.name, it.about));
            return WORKLOADS.iter().try_for_each(describe);
        }
        Command::Run {
            selection,
            server,
            path,
        } => {
            let address = server.as_deref().map(resolve).transpose()?;
            let target = address.map_or(Target::Nfs4d, |address| Target::Server(address, path));
            alone(&selection.workloads, target)?
        }
        Command::Baselines(selection) => beside_baselines(&selection.workloads)?,
        Command::Ganesha(selection) => beside_ganesha(&selection.workloads)?,
        Command::All => [beside_ganesha(&[])?, beside_baselines(&[])?].concat(),
        Command::Metadata(choices) => return block_on(metadata::run(&choices, &settings)),
        Command::Scale(choices) => return block_on(scale::run(choices, &settings)),
    };
    block_on(run_all(&comparisons, &settings))
}
