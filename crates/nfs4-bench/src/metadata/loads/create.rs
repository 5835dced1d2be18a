//! Each owner creates its files, through the `opentest` workload.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use crate::metadata::run::RowRun;
use crate::metadata::stopwatch::Stopwatch;
use crate::metadata::{Round, directories};
use crate::opentest::wire::{self, Timing};

pub(super) async fn measure(run: &RowRun<'_>) -> Result<Round> {
    let (server, progress) = (&run.server, ProgressBar::hidden());
    let mut round = Round::default();
    while run.setup.wants_another_pass(&round) {
        directories::clear(&server.export)?;
        let mut stopwatch = None;
        let observe = |timing| {
            match timing {
                Timing::Starts => stopwatch = Some(Stopwatch::start(server.watched)?),
                Timing::Stops => stopwatch.take().expect("it has started").stop(&mut round)?,
            }
            Ok(())
        };
        let mut options = run.client_options();
        options.callbacks &= run.row.asks_for_delegations();
        let pass = wire::run(
            server.address,
            options,
            &server.path,
            run.plan,
            &progress,
            observe,
        )
        .await?;
        // Only root can make files for other users.
        ensure!(
            pass.other_owner == 0 || !nix::unistd::geteuid().is_root(),
            "{} files do not belong to their creators",
            pass.other_owner
        );
        round.operations += pass.latencies.count();
        round.delegations += pass.delegations;
        round.latencies.add(&pass.latencies);
    }
    Ok(round)
}
