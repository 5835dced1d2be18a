//! One round of a row on a running server, with a stream of requests for each owner.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;

use super::directories::{self, OwnerDirectory};
use super::stopwatch::{Stopwatch, Watched};
use super::{Round, Row, Setup};
use crate::connect::connect_to_path;
use crate::latency::Latencies;
use crate::opentest::Plan;
use crate::retry::retry;

pub(super) struct RowRun<'a> {
    pub row: Row,
    pub plan: Plan,
    pub setup: &'a Setup,
    pub connections: u8,
    pub server: Server,
}

pub(super) struct Server {
    pub address: SocketAddr,
    /// The directory to work in, as a client names it.
    pub path: String,
    /// The same directory, as a local program names it. The round may empty it.
    pub export: PathBuf,
    pub watched: Watched,
}

/// One user, and a directory of that user's files.
pub(super) struct User {
    pub row: Row,
    pub client: Client,
    pub directory: FileHandle,
    pub local: OwnerDirectory,
}

pub(super) struct RemoteFile {
    pub name: Bytes,
    pub handle: FileHandle,
    pub inode: u64,
}

/// The work of one owner, with one request in flight.
pub(super) trait Stream: Sized + 'static {
    /// Untimed.
    async fn prepare(user: User) -> Result<Self>;

    /// Makes and checks the requests of one latency sample, and returns how many operations that was.
    async fn step(&mut self) -> Result<u64>;

    fn may_stop(&self) -> bool {
        true
    }

    /// How many delegations the steps were granted since the last call.
    fn take_delegation_count(&mut self) -> u64 {
        0
    }

    /// Untimed: checks the state that the steps have left, and releases it.
    async fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// When each stream stops.
#[derive(Clone, Copy)]
enum Limit {
    Steps(u32),
    Time(Duration),
}

impl RowRun<'_> {
    pub(super) fn client_options(&self) -> ClientOptions {
        let minor = self.row.minor(self.setup);
        let mut options = ClientOptions::minor(minor).slots(self.plan.children);
        options.connections = self.connections.into();
        options.callbacks = self.setup.callbacks;
        options
    }

    /// Has each stream take some steps untimed, and then runs them for the length of a round.
    pub(super) async fn warm_and_time<S: Stream>(&self, warm_up_steps: u32) -> Result<Round> {
        let (warm_up, timed) = (Limit::Steps(warm_up_steps), Limit::Time(self.setup.length));
        let (client, mut streams) = self.prepare::<S>().await?;
        let (mut untimed, mut round) = Default::default();
        self.time(&mut streams, warm_up, &mut untimed).await?;
        self.time(&mut streams, timed, &mut round).await?;
        finish(client, streams).await?;
        Ok(round)
    }

    /// Times each stream from its first step until it may stop, with no warm-up.
    pub(super) async fn time_first<S: Stream>(&self) -> Result<Round> {
        let (client, mut streams) = self.prepare::<S>().await?;
        let mut round = Round::default();
        self.time(&mut streams, Limit::Steps(1), &mut round).await?;
        finish(client, streams).await?;
        Ok(round)
    }

    /// Times passes of one step for each file. Every pass has new files and a new client.
    pub(super) async fn time_passes<S: Stream>(&self) -> Result<Round> {
        let (limit, mut round) = (Limit::Steps(self.plan.files), Round::default());
        while self.setup.wants_another_pass(&round) {
            let (client, mut streams) = self.prepare::<S>().await?;
            self.time(&mut streams, limit, &mut round).await?;
            finish(client, streams).await?;
        }
        Ok(round)
    }

    /// Makes the row's files, a new client, and a stream for each of its users.
    async fn prepare<S: Stream>(&self) -> Result<(Client, Vec<S>)> {
        let owners = self.plan.children;
        let (server, options) = (&self.server, self.client_options());
        let locals = directories::make_all(&server.export, self.plan)?;
        let (client, root) = connect_to_path(server.address, options, &server.path).await?;
        if let Some(session) = client.session() {
            let slots = session.create_session.fore_channel.max_requests;
            ensure!(
                slots >= owners,
                "{slots} slots would hold back {owners} owners"
            );
        }
        let mut streams = Vec::new();
        for local in locals {
            let client = client.as_user(local.uid, local.gid);
            let directory = retry!(client.lookup(&root, &local.name))?;
            let user = User {
                row: self.row,
                client,
                directory,
                local,
            };
            streams.push(S::prepare(user).await?);
        }
        Ok((client, streams))
    }

    /// Runs all the streams at once, and adds what they did to `round`.
    async fn time<S: Stream>(
        &self,
        streams: &mut Vec<S>,
        limit: Limit,
        round: &mut Round,
    ) -> Result<()> {
        let totals = Rc::new(Totals::default());
        let stopwatch = Stopwatch::start(self.server.watched)?;
        let (mut running, started) = (tokio::task::JoinSet::new(), Instant::now());
        for stream in streams.drain(..) {
            running.spawn_local(drive(stream, started, limit, Rc::clone(&totals)));
        }
        while let Some(stream) = running.join_next().await {
            streams.push(stream??);
        }
        stopwatch.stop(round)?;
        round.delegations += streams
            .iter_mut()
            .map(S::take_delegation_count)
            .sum::<u64>();
        round.operations += totals.operations.get();
        round.latencies.add(&totals.latencies.borrow());
        Ok(())
    }
}

async fn finish(client: Client, streams: Vec<impl Stream>) -> Result<()> {
    for stream in streams {
        stream.finish().await?;
    }
    Ok(client.destroy().await?)
}

#[derive(Default)]
struct Totals {
    operations: Cell<u64>,
    latencies: RefCell<Latencies>,
}

async fn drive<S: Stream>(
    mut stream: S,
    started: Instant,
    limit: Limit,
    totals: Rc<Totals>,
) -> Result<S> {
    let (mut steps, mut before) = (0, Instant::now());
    loop {
        let operations = stream.step().await?;
        let now = Instant::now();
        totals.operations.set(totals.operations.get() + operations);
        totals.latencies.borrow_mut().record(now - before);
        (steps, before) = (steps + 1, now);
        let is_reached = match limit {
            Limit::Steps(most) => steps >= most,
            Limit::Time(length) => now >= started + length,
        };
        if is_reached && stream.may_stop() {
            return Ok(stream);
        }
    }
}

impl User {
    pub(super) async fn look_up_files(&self) -> Result<Vec<RemoteFile>> {
        let mut files = Vec::new();
        for file in &self.local.files {
            files.push(RemoteFile {
                name: file.name.clone().into(),
                handle: retry!(self.client.lookup(&self.directory, &file.name))?,
                inode: file.inode,
            });
        }
        Ok(files)
    }
}
