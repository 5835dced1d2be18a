//! Neighbours that take all they can of one resource on the healthy export, and keep asking.

use std::cell::{Cell, RefCell};
use std::fs;
use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, Connection, Open};
use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth};
use nfs4_wire::{
    Bitmap, CompoundArgs, Encode, NFS_PROGRAM, NFS_VERSION, Op, OpenClaim, OpenResult,
    PROC_COMPOUND, StateId, Status, Verifier, attr, record,
};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::locks::first_lock;
use super::shared_server::{FROM_NEIGHBOUR, ServerPlan, SharedServer};
use super::{NEIGHBOUR, Outcome, RETRY_PAUSE, TIMEOUT};
use crate::poll::poll;
use crate::scale::{PER_DIRECTORY, Tree, for_each};

/// After this many refusals the resource counts as exhausted.
const REFUSALS: usize = 16;
/// Four times the default limit on workers.
const LISTINGS: u32 = 256;
/// The default limits on buffers, in all and for one connection.
const BUFFER_MIB: usize = 1024;
const CONNECTION_BUFFER_MIB: usize = 64;
const MIB: usize = 1 << 20;

pub(super) async fn descriptors(plan: ServerPlan<'_>) -> Result<Outcome> {
    let (files, least) = (plan.descriptors, plan.descriptors / 8);
    let (shared, client, tree) = SharedServer::start_with_files(plan, files, |it| it).await?;
    let open = async move |file| granted(client.run(open(&client, &tree, file)).await);
    let (outcome, _) = exhaust(&shared, files, open).await?;
    let in_use = shared.server().descriptors()?;
    ensure!(in_use >= least, "the server has only {in_use} descriptors");
    Ok(outcome)
}

pub(super) async fn pins(plan: ServerPlan<'_>) -> Result<Outcome> {
    let files = plan.descriptors;
    let (shared, client, tree) = SharedServer::start_with_files(plan, files, |it| it).await?;
    let lock = async move |file| {
        let mut ops = open(&client, &tree, file);
        ops.push(first_lock(&client, StateId::CURRENT));
        granted(client.run(ops).await)
    };
    let (outcome, refusals) = exhaust(&shared, files, lock).await?;
    ensure!(refusals > 0, "no LOCK was refused");
    Ok(outcome)
}

pub(super) async fn delegations(plan: ServerPlan<'_>) -> Result<Outcome> {
    let files = plan.descriptors;
    let (shared, _, tree) = SharedServer::start_with_files(plan, files, |it| it).await?;
    let client = shared.neighbour_with(|it| it.with_callbacks()).await?;
    let delegate = async move |file| {
        let mut ops = open(&client, &tree, file);
        ops.push(op::close(StateId::CURRENT));
        match client.run(ops).await {
            Ok(reply) => Ok(reply.get::<OpenResult>()?.delegation.stateid().is_some()),
            refused => granted(refused),
        }
    };
    let (outcome, refusals) = exhaust(&shared, files, delegate).await?;
    ensure!(refusals > 0, "no delegation was refused");
    Ok(outcome)
}

pub(super) async fn connections(plan: ServerPlan<'_>) -> Result<Outcome> {
    // This program needs a descriptor for each too.
    let (most, least) = (plan.descriptors / 4 * 3, plan.descriptors / 4);
    let shared = SharedServer::start(plan).await?;
    let (server, idle) = (shared.server().address(), Rc::new(RefCell::new(Vec::new())));
    let keep = Rc::clone(&idle);
    let connect = async move |_| {
        let connection = Connection::connect_with(server, FROM_NEIGHBOUR).await?;
        let args = CompoundArgs::new(0, vec![Op::PutRootFh]);
        let reply = connection.compound(&Credential::sys(0, 0), &args).await;
        keep.borrow_mut()
            .extend(reply.is_ok().then_some(connection));
        Ok(reply.is_ok())
    };
    let (Outcome { measurement, .. }, refusals) = exhaust(&shared, most, connect).await?;
    // At the limit, a server may close an old connection instead of the new one.
    let held = shared.server().descriptors()?.min(idle.borrow().len());
    ensure!(refusals > 0 || held < most, "the limit was not reached");
    ensure!(held >= least, "only {held} connections are left");
    Ok(Outcome { measurement, held })
}

/// READDIR always runs on a worker.
pub(super) async fn workers(plan: ServerPlan<'_>) -> Result<Outcome> {
    let entries = plan.setup.shrunk(PER_DIRECTORY);
    let starting = SharedServer::start_with_files(plan, entries, |it| it.slots(LISTINGS));
    let (shared, client, tree) = starting.await?;
    let request = Bitmap::of(&[attr::TYPE, attr::CHANGE, attr::SIZE, attr::FILEHANDLE]);
    let readdir = op::readdir(0, Verifier::default(), 32 << 10, request);
    let ops = [put_fh(&tree.directories[0]), readdir];
    client.run(&ops).await?;
    let mut streams = JoinSet::new();
    for _ in 0..LISTINGS {
        let (client, ops) = (client.clone(), ops.clone());
        streams.spawn_local(async move {
            while let Ok(was_granted) = granted(client.run(&ops).await) {
                if !was_granted {
                    sleep(RETRY_PAUSE).await;
                }
            }
        });
    }
    let measurement = shared.measure().await?;
    ensure!(streams.try_join_next().is_none(), "a READDIR failed");
    let session = client.session().expect("scale needs sessions");
    let held = session.create_session.fore_channel.max_requests as usize;
    ensure!(held == streams.len(), "the session has only {held} slots");
    Ok(Outcome { measurement, held })
}

pub(super) async fn buffers(mut plan: ServerPlan<'_>) -> Result<Outcome> {
    let limit = plan.setup.shrunk(BUFFER_MIB).max(CONNECTION_BUFFER_MIB / 2);
    plan.flags.push(format!("--limit=buffer-mib={limit}"));
    let shared = SharedServer::start(plan).await?;
    let path = shared.export().join("large");
    fs::write(&path, vec![b'x'; MIB])?;
    let client = shared.neighbour().await?;
    let file = client.lookup_path(&path.to_string_lossy()).await?;
    let read = op::read(StateId::ANONYMOUS, 0, MIB as u32);
    let args = CompoundArgs::new(0, vec![put_fh(&file), read]);
    let xids = 0..2 * CONNECTION_BUFFER_MIB as u32;
    let requests: Vec<u8> = xids.flat_map(|xid| call_record(xid, &args)).collect();

    let before = shared.server().resident_bytes()?;
    let grown_mib = || anyhow::Ok(shared.server().resident_bytes()?.saturating_sub(before) >> 20);
    let mut streams = Vec::new();
    for _ in 0..(2 * limit).div_ceil(CONNECTION_BUFFER_MIB) {
        // A `Connection` would read the replies.
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(SocketAddr::new(NEIGHBOUR, 0))?;
        let mut stream = timeout(TIMEOUT, socket.connect(shared.server().address())).await??;
        timeout(TIMEOUT, stream.write_all(&requests)).await??;
        streams.push(stream);
    }
    let filling = poll(TIMEOUT, || {
        Ok((grown_mib()? >= limit as u64 / 2).then_some(()))
    });
    filling.await.context("the replies take little memory")?;
    let measurement = shared.measure().await?;
    let held = grown_mib()? as usize;
    Ok(Outcome { measurement, held })
}

/// Asks for the items `0..most` until it is refused, and goes on asking while the probe client is
/// measured. `take` returns whether the item was granted. Also returns the number of refusals.
async fn exhaust(
    shared: &SharedServer<'_>,
    most: usize,
    take: impl AsyncFn(usize) -> Result<bool> + 'static,
) -> Result<(Outcome, usize)> {
    // A new client's back channel may not be in use yet.
    let first = async {
        while !take(0).await? {
            sleep(RETRY_PAUSE).await;
        }
        anyhow::Ok(())
    };
    timeout(TIMEOUT, first).await.context("it gets none")??;

    let (take, refusals) = (Rc::new(take), Rc::new(Cell::new(0)));
    let (take_next, refused) = (Rc::clone(&take), Rc::clone(&refusals));
    let taken = for_each(1..most, async move |item| {
        if refused.get() >= REFUSALS {
            return Ok(false);
        }
        let has_it = take_next(item).await?;
        refused.set(refused.get() + usize::from(!has_it));
        Ok(has_it)
    });
    let held = 1 + taken.await?.into_iter().filter(|&has_it| has_it).count();

    let mut asking = JoinSet::new();
    asking.spawn_local(async move {
        loop {
            let _ = take(fastrand::usize(..most)).await;
            sleep(RETRY_PAUSE).await;
        }
    });
    let measurement = shared.measure().await?;
    Ok((Outcome { measurement, held }, refusals.get()))
}

/// False for DELAY.
fn granted<T>(outcome: nfs4_client::Result<T>) -> Result<bool> {
    match outcome {
        Ok(_) => Ok(true),
        Err(error) if error.status() == Some(Status::DELAY) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn open(client: &Client, tree: &Tree, file: usize) -> Vec<Op> {
    let ((directory, name), owner) = (tree.directory_and_name(file), client.open_owner("hoarder"));
    let args = owner.open_args(OpenClaim::Null(name.into()), Open::read_write());
    vec![put_fh(directory), args.into()]
}

fn call_record(xid: u32, args: &CompoundArgs) -> Vec<u8> {
    let header = CallHeader {
        xid,
        program: NFS_PROGRAM,
        version: NFS_VERSION,
        procedure: PROC_COMPOUND,
        credential: Credential::sys(0, 0),
        verifier: OpaqueAuth::NONE,
    };
    let call = [header.to_bytes(), args.to_bytes()].concat();
    [&record::mark(call.len()).to_be_bytes()[..], &call].concat()
}
