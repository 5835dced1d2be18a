//! Restarts of the `nfs4d` program.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nfs4_client::op::put_fh;
use nfs4_client::{Client, Open};
use nfs4_wire::{DelegationType, FileHandle, OpenClaim};

use super::active_client::ActiveClient;
use super::{Restart, Round, row};
use crate::retry::retry;
use crate::scale::opens::{OnDelay, PER_COMPOUND, open_all};
use crate::scale::{Endpoint, PER_DIRECTORY, Row, Setup, Tree, for_each};
use crate::servers::program::{LEASE, Program};

const OWNER: &str = "idle";

pub(super) async fn measure(
    setup: &Setup,
    descriptors: u64,
    opens: usize,
    restarts: &[Restart],
) -> Result<Vec<Row>> {
    let scratch = setup.scratch.make(opens)?;
    let export = scratch.export();
    ActiveClient::make_files(&export)?;
    let mut program = Program::find(setup.nfs4d.as_deref(), scratch.state())?;
    program.export(std::slice::from_ref(&export))?;
    let mut server = program.serve(descriptors, &[], None).await?;
    program.listen = server.address();

    let endpoint = Endpoint::new(&server, setup);
    let idle = endpoint.connect().await?;
    let root = idle.lookup_path(&export.to_string_lossy()).await?;
    let tree = Tree::make(&export, &root, &idle, opens, PER_DIRECTORY).await?;
    let held = open_all(&idle, &tree, OWNER, OnDelay::Retry).await?;
    let held: Rc<[FileHandle]> = held.into_iter().map(|it| it.handle).collect();

    let (mut active_options, mut rows) = (endpoint.options(), Vec::new());
    for &restart in restarts {
        let mut rounds = Vec::new();
        for _ in 0..setup.rounds {
            let counted = program.count("opens").await?;
            ensure!(counted >= opens, "nfs4d has only {counted} opens");
            setup.scratch.sync(&export)?;
            // This ends the last round's client, which the server would otherwise wait for.
            active_options = active_options.rebooted();
            let active =
                ActiveClient::start(endpoint, active_options.clone(), root.clone()).await?;
            let began = Instant::now();
            let stop_and_start = if restart == Restart::Upgrade {
                program.ask(&["upgrade"]).await?;
                None
            } else {
                let status = server.stop().await?;
                ensure!(status.success(), "nfs4d's stop failed: {status}");
                let stop = began.elapsed();
                server = program.serve(descriptors, &[], None).await?;
                Some([stop, began.elapsed() - stop])
            };
            rounds.push(Round {
                opens,
                stop_and_start,
                total: began.elapsed(),
                seen: active.finish().await?,
            });
            let reclaimed = reclaim_all(endpoint, &idle, Rc::clone(&held)).await;
            reclaimed.context("the idle client cannot reclaim")?;
        }
        rows.push(row(format!("nfs4d {restart}"), LEASE, &rounds));
    }
    Ok(rows)
}

/// Shows that the server was waiting for `earlier`, and gives the next round its opens.
async fn reclaim_all(endpoint: Endpoint, earlier: &Client, files: Rc<[FileHandle]>) -> Result<()> {
    let options = earlier.options().clone().reclaiming();
    let client = Client::connect(endpoint.address, options).await?;
    let owner = client.open_owner(OWNER);
    let firsts = (0..files.len()).step_by(PER_COMPOUND);
    let reclaiming = for_each(firsts, async move |first| {
        let reclaim = |file| {
            let claim = OpenClaim::Previous(DelegationType::NONE);
            let args = owner.open_args(claim, Open::read_write());
            [put_fh(file), args.into()]
        };
        let ops = Vec::from_iter(files[first..].iter().take(PER_COMPOUND).flat_map(reclaim));
        retry!(owner.client.run(&ops))?;
        Ok(())
    });
    reclaiming.await?;
    Ok(client.reclaim_complete().await?)
}
