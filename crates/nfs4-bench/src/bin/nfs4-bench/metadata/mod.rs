//! The `metadata` command.

mod bars;
mod charts;
mod figures;
mod report;

use std::fs;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nfs4_bench::connect::resolve;
use nfs4_bench::metadata::{GivenServer, Row, Setup, Target, measure};

use crate::arguments::{MetadataChoices, Settings};
use crate::output::{heading, print, print_json};
use figures::{Comparison, Figures};

pub async fn run(choices: &MetadataChoices, settings: &Settings) -> Result<()> {
    ensure!(
        settings.minor > 0,
        "metadata needs sessions; use --minor 1 or 2"
    );
    if let Some(directory) = &choices.charts {
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
    }
    let setup = Setup {
        scratch: settings.scratch(),
        minor: settings.minor,
        connections: settings.connections,
        shrink: settings.shrink,
        callbacks: !choices.no_callbacks,
        length: settings.round_length(),
        repeat: settings.seconds.is_some(),
        announce: choices.only_nfs4d,
    };
    let rows = match &choices.rows[..] {
        [] => Row::value_variants(),
        named => named,
    };
    let mut comparisons = Vec::new();
    for &row in rows {
        let comparison = compare(row, &targets(row, choices)?, settings.rounds, &setup).await?;
        if !settings.json {
            if comparisons.is_empty() {
                print(&heading(report::COLUMNS))?;
            }
            print(&report::text(&comparison))?;
        }
        comparisons.push(comparison);
    }
    if settings.json {
        print_json(comparisons.iter().map(report::json))?;
    }
    (choices.charts.iter()).try_for_each(|directory| charts::draw(&comparisons, directory))
}

fn targets(row: Row, choices: &MetadataChoices) -> Result<Vec<Target>> {
    if let (Some(server), Some(local_path)) = (&choices.server, &choices.local_path) {
        return Ok(vec![Target::Given(GivenServer {
            address: resolve(server)?,
            path: choices.path.clone(),
            local_path: local_path.clone(),
        })]);
    }
    Ok(match choices.beside_connections {
        Some(count) => vec![Target::Nfs4d, Target::Connections(count)],
        None if choices.only_nfs4d => vec![Target::Nfs4d],
        None => vec![Target::Nfs4d, row.rival(), Target::LocalCalls],
    })
}

/// The targets take turns, so that a drift in the machine's speed affects all alike.
async fn compare(row: Row, targets: &[Target], rounds: u32, setup: &Setup) -> Result<Comparison> {
    let mut measured: Vec<_> = targets.iter().map(|it| (it, Vec::new())).collect();
    for _ in 0..rounds {
        for (target, rounds) in &mut measured {
            let round = measure(row, target, setup).await;
            rounds.push(round.with_context(|| format!("{row} on {target}"))?);
        }
    }
    let figures = |(target, rounds): (_, Vec<_>)| Figures::new(row, target, &rounds, setup);
    let figures = measured.into_iter().map(figures).collect::<Result<_>>()?;
    Ok(Comparison { row, figures })
}
