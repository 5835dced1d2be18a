//! Neighbours that give up very much state at once.

use anyhow::{Result, ensure};
use nfs4_client::op::put_fh;
use nfs4_client::{Client, Open, OpenFile, OpenOwner};
use nfs4_wire::{ExistingLockOwner, FileHandle, LockType, LockUArgs, Locker, StateId};

use super::locks::lock;
use super::shared_server::{ServerPlan, SharedServer};
use super::{Outcome, RETRY_PAUSE};
use crate::retry::retry;
use crate::scale::opens::{OPENS, OnDelay, open_all};

const RANGES: usize = 20_000;
/// Another client has a range after every tenth, so that no one call can unlock them all.
const RANGES_PER_GAP: usize = 10;
/// As many as are sure to fit in a slot's cached reply.
const PER_COMPOUND: usize = 50;
/// From one of a client's ranges to the next, so that none touch.
const STRIDE: u64 = 4;

#[derive(Clone, Copy)]
pub(super) enum Release {
    Unlock,
    Close,
}

pub(super) async fn ranges(plan: ServerPlan<'_>, release: Release) -> Result<Outcome> {
    let held = plan.setup.shrunk(RANGES);
    let shared = SharedServer::start(plan).await?;
    let client = shared.neighbour().await?;
    let export = shared.export();
    let root = client.lookup_path(&export.to_string_lossy()).await?;
    let offsets = (0..held as u64).map(|range| range * STRIDE);
    let between = offsets.clone().step_by(RANGES_PER_GAP).map(|it| it + 2);
    let other = Holder::lock(shared.neighbour().await?, &root, between).await?;
    let mut holder = Holder::lock(client, &root, offsets).await?;

    let (last, file) = ((held as u64 - 1) * STRIDE, holder.file.handle.clone());
    let tester = other.opener.client.lock_owner("onlooker");
    let is_locked = async || {
        let conflict = retry!(tester.test(&file, LockType::Write, last, 1))?;
        anyhow::Ok(conflict.is_some())
    };
    ensure!(is_locked().await?, "the last range is not locked");

    // Its requests wait for the file, and must do so without holding up others.
    let mut locking = tokio::task::JoinSet::new();
    locking.spawn_local(async move {
        let ops = [put_fh(&other.file.handle), lock(other.locker, 2)];
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let _ = other.opener.client.run(&ops).await;
        }
    });
    let releasing = async {
        match release {
            Release::Unlock => {
                let args = LockUArgs {
                    lock_type: LockType::Write,
                    seqid: 0,
                    stateid: holder.stateid,
                    offset: 0,
                    length: u64::MAX,
                };
                let ops = [put_fh(&file), args.into()];
                retry!(holder.opener.client.run(&ops))?;
            }
            Release::Close => retry!(holder.opener.close(&holder.file))?,
        }
        Ok(())
    };
    let measurement = shared.measure_event(releasing).await?;
    ensure!(!is_locked().await?, "the last range is still locked");
    Ok(Outcome { measurement, held })
}

pub(super) async fn eviction(plan: ServerPlan<'_>) -> Result<Outcome> {
    let files = plan.setup.shrunk(OPENS);
    let starting = SharedServer::start_with_files(plan, files, |it| it.named("evicted"));
    let (shared, client, tree) = starting.await?;
    open_all(&client, &tree, "holder", OnDelay::Retry).await?;
    let held = shared.program.count("opens").await?;
    ensure!(held == files, "the server has {held} of {files} opens");
    let evicting = async { shared.program.ask(&["evict", "evicted"]).await.map(drop) };
    let measurement = shared.measure_event(evicting).await?;
    ensure!(client.renew().await.is_err(), "the client is still known");
    Ok(Outcome { measurement, held })
}

/// A client with ranges in the file that both have open.
struct Holder {
    opener: OpenOwner,
    locker: Locker,
    stateid: StateId,
    file: OpenFile,
}

impl Holder {
    async fn lock(
        client: Client,
        root: &FileHandle,
        offsets: impl Iterator<Item = u64>,
    ) -> Result<Self> {
        let (mut opener, mut owner) = (client.open_owner("holder"), client.lock_owner("holder"));
        let how = Open::read_write().create(0o644);
        let file = opener.open(root, "records", how).await?;
        let offsets = Vec::from_iter(offsets);
        let locking = owner.lock(&mut opener, &file, LockType::Write, offsets[0], 1);
        // In a session, seqid 0 stands for the latest.
        let mut stateid = locking.await?;
        stateid.seqid = 0;
        let locker = Locker::Existing(ExistingLockOwner {
            lock_stateid: stateid,
            lock_seqid: 0,
        });
        for batch in offsets[1..].chunks(PER_COMPOUND) {
            let mut ops = vec![put_fh(&file.handle)];
            ops.extend(batch.iter().map(|&offset| lock(locker.clone(), offset)));
            client.run(ops).await?;
        }
        Ok(Self {
            opener,
            locker,
            stateid,
            file,
        })
    }
}
