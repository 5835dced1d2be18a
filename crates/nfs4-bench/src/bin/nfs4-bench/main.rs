//! The `nfs4-bench` program.

mod arguments;
mod data_path;
mod metadata;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use nfs4_bench::connect::resolve;
use nfs4_bench::data_path::{Entry, WORKLOADS};
use nfs4_bench::interrupt::unless_interrupted;
use nfs4_bench::scale::{Case, Setup};
use nfs4_bench::servers::nfs4d;
use tokio::task::LocalSet;

use arguments::{Arguments, Command, ScaleChoices, Settings};
use data_path::report::Report;
use data_path::{Comparison, Target};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nfs4-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    if nfs4d::serve_if_asked()? {
        return Ok(());
    }
    let Arguments { command, settings } = Arguments::parse();
    let comparisons = match command {
        Command::List => {
            return WORKLOADS
                .iter()
                .try_for_each(|it| print(&format!("{:<16} {}", it.name, it.about)));
        }
        Command::Run {
            selection,
            server,
            path,
        } => {
            let target = match server {
                Some(server) => Target::Server(resolve(&server)?, path),
                None => Target::Nfs4d,
            };
            let alone = |entry| Comparison {
                entry,
                targets: vec![target.clone()],
            };
            or_all(&selection.workloads, |_| true)
                .into_iter()
                .map(alone)
                .collect()
        }
        Command::Baselines(selection) => beside_baselines(&selection.workloads)?,
        Command::Ganesha(selection) => beside_ganesha(&selection.workloads),
        Command::All => beside_ganesha(&[])
            .into_iter()
            .chain(beside_baselines(&[])?)
            .collect(),
        Command::Metadata(choices) => return block_on(metadata::run(&choices, &settings)),
        Command::Scale(choices) => return block_on(scale(choices, &settings)),
    };
    block_on(run_all(&comparisons, &settings))
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // One thread, to leave the other cores to the server.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, unless_interrupted(work))
}

fn or_all(named: &[&'static Entry], applies: fn(&&Entry) -> bool) -> Vec<&'static Entry> {
    match named {
        [] => WORKLOADS.iter().filter(applies).collect(),
        named => named.into(),
    }
}

fn beside_baselines(named: &[&'static Entry]) -> Result<Vec<Comparison>> {
    let comparison = |entry: &'static Entry| {
        let baseline = entry
            .baseline
            .with_context(|| format!("{} has no baseline", entry.name))?;
        Ok(Comparison {
            entry,
            targets: vec![Target::Nfs4d, Target::Baseline(baseline)],
        })
    };
    or_all(named, |entry| entry.baseline.is_some())
        .into_iter()
        .map(comparison)
        .collect()
}

fn beside_ganesha(named: &[&'static Entry]) -> Vec<Comparison> {
    let comparison = |entry| Comparison {
        entry,
        targets: vec![Target::Nfs4d, Target::Ganesha],
    };
    or_all(named, |entry| entry.beside_ganesha)
        .into_iter()
        .map(comparison)
        .collect()
}

async fn run_all(comparisons: &[Comparison], settings: &Settings) -> Result<()> {
    let mut reports = Vec::new();
    for comparison in comparisons {
        let report = Report::new(comparison, &comparison.run(settings).await?);
        if !settings.json {
            if reports.is_empty() {
                print(&Report::heading())?;
            }
            print(&report.text())?;
        }
        reports.push(report);
    }
    if settings.json {
        let reports: Vec<_> = reports.iter().map(Report::json).collect();
        print(&serde_json::to_string_pretty(&reports)?)?;
    }
    Ok(())
}

async fn scale(choices: ScaleChoices, settings: &Settings) -> Result<()> {
    ensure!(
        settings.connections == 1,
        "--connections does not apply to scale"
    );
    let setup = Setup {
        temp_dir: settings.temp_dir.clone().unwrap_or_else(env::temp_dir),
        ext4: !settings.no_ext4,
        minor: settings.minor,
        shrink: settings.shrink,
        round: settings.round_length(),
        rounds: settings.rounds,
        nfs4d: choices.nfs4d,
        neighbours: choices.neighbour,
    };
    let mut cases = choices.cases;
    if cases.is_empty() {
        cases.extend(Case::value_variants().iter().filter(|it| !it.needs_nfs4d()));
    }
    let mut tables = Vec::new();
    for case in cases {
        let table = case.run(&setup).await?;
        if !settings.json {
            print(&table.text())?;
        }
        tables.push(table.json());
    }
    if settings.json {
        print(&serde_json::to_string_pretty(&tables)?)?;
    }
    Ok(())
}

fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot print the results")
}
