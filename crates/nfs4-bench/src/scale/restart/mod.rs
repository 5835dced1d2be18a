//! The pause that a planned restart costs an active client, while an idle one holds many opens.

mod active_client;
mod of_ganesha;
mod of_nfs4d;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use super::opens::OPENS;
use super::{Row, Setup};
use active_client::Observations;

const FEW_OPENS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Restart {
    /// nfs4d, with `nfs4d upgrade`
    Upgrade,
    /// nfs4d, with SIGTERM and a new start
    StopAndStart,
    /// NFS-Ganesha, with SIGTERM and a new start
    Ganesha,
}

/// One restart.
struct Round {
    opens: usize,
    /// `None` where one command does both.
    stop_and_start: Option<[Duration; 2]>,
    total: Duration,
    seen: Observations,
}

pub(super) async fn run(setup: &Setup, descriptors: u64) -> Result<Vec<Row>> {
    let mut restarts = match &setup.restarts[..] {
        [] => Restart::value_variants().to_vec(),
        chosen => chosen.to_vec(),
    };
    let has_ganesha = restarts.contains(&Restart::Ganesha);
    restarts.retain(|it| *it != Restart::Ganesha);
    let mut rows = Vec::new();
    for opens in [FEW_OPENS, OPENS].map(|count| setup.shrunk(count)) {
        if !restarts.is_empty() {
            rows.extend(of_nfs4d::measure(setup, descriptors, opens, &restarts).await?);
        }
        if has_ganesha {
            rows.push(of_ganesha::measure(setup, descriptors, opens).await?);
        }
    }
    Ok(rows)
}

/// Gives the worst of the rounds in each column.
fn row(name: String, grace_period: Duration, rounds: &[Round]) -> Row {
    let most = |figure: fn(&Round) -> Option<f64>| {
        let figures = rounds.iter().filter_map(figure);
        figures.reduce(f64::max).unwrap_or(f64::NAN)
    };
    let opens = rounds.iter().map(|it| it.opens).min().unwrap_or_default();
    let pause = most(|it| Some(it.seen.longest_pause.as_secs_f64()));
    let stop = most(|it| Some(it.stop_and_start?[0].as_secs_f64()));
    let start = most(|it| Some(it.stop_and_start?[1].as_secs_f64()));
    let refused = most(|it| Some(it.seen.refused_connections as f64));
    Row::new(name)
        .with("opens", opens as f64, 0)
        .with("pause_s", pause, 3)
        .with("stop_s", stop, 3)
        .with("start_s", start, 3)
        .with("total_s", most(|it| Some(it.total.as_secs_f64())), 3)
        .with("refused", refused, 0)
        .with("grace_s", grace_period.as_secs_f64(), 0)
}
