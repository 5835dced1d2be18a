//! The `scale` command.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nfs4_bench::scale::{Case, Setup};

use crate::arguments::{ScaleChoices, Settings};
use crate::output::{print, print_json};

pub async fn run(choices: ScaleChoices, settings: &Settings) -> Result<()> {
    ensure!(
        settings.connections == 1,
        "--connections does not apply to scale"
    );
    let setup = Setup {
        scratch: settings.scratch(),
        minor: settings.minor,
        shrink: settings.shrink,
        round: settings.round_length(),
        rounds: settings.rounds,
        nfs4d: choices.nfs4d,
        earlier: choices.earlier,
        neighbours: choices.neighbour,
        restarts: choices.restart,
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
        print_json(tables)?;
    }
    Ok(())
}
