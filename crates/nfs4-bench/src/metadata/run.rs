//! One round of a row on a running server, with a stream of requests for each owner.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;
use tokio::task::JoinSet;

use super::directories::{self, OwnerDirectory};
use super::stopwatch::Stopwatch;
use super::{Round, Row, Setup};
use crate::connect::connect_to_path;
use crate::latency::Latencies;
use crate::retry::retry;
use crate::servers::RunningServer;

pub(super) struct RowRun<'a> {
    pub row: Row,
    pub setup: &'a Setup,
    pub server: &'a RunningServer,
    pub export: PathBuf,
}

/// One user, and a directory of that user's files.
pub(super) struct User {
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
pub(super) trait Stream: 'static {
    /// Makes and checks the requests of one latency sample, and returns how many operations that was.
    async fn step(&mut self) -> Result<u64>;

    fn may_stop(&self) -> bool {
        true
    }
}

/// When each stream stops.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Steps(u32),
    Time(Duration),
}

impl RowRun<'_> {
    /// Makes the row's files, and gives a new client and its users.
    pub(super) async fn populate(&self) -> Result<(Client, Vec<User>)> {
        let plan = self.row.plan(self.setup);
        let locals = directories::make_all(&self.export, plan)?;
        let mut options = ClientOptions::minor(self.setup.minor).slots(plan.children);
        options.callbacks = self.setup.callbacks;
        let (client, root) = connect_to_path(self.server.address(), options, "/").await?;
        if let Some(session) = client.session() {
            let slots = session.create_session.fore_channel.max_requests;
            ensure!(
                slots >= plan.children,
                "{slots} slots would hold back {} owners",
                plan.children
            );
        }
        let mut users = Vec::new();
        for local in locals {
            let client = client.as_user(local.uid, local.gid);
            let directory = retry!(client.lookup(&root, &local.name))?;
            users.push(User {
                client,
                directory,
                local,
            });
        }
        Ok((client, users))
    }

    /// Has each stream touch all its files, untimed, and then runs them for the length of a round.
    pub(super) async fn warm_and_time<S: Stream>(
        &self,
        streams: &mut Vec<S>,
        warm_up_steps: u32,
    ) -> Result<Round> {
        self.time(streams, Limit::Steps(warm_up_steps), &mut Round::default())
            .await?;
        let mut round = Round::default();
        self.time(streams, Limit::Time(self.setup.length), &mut round)
            .await?;
        Ok(round)
    }

    /// Runs all the streams at once, and adds what they did to `round`.
    pub(super) async fn time<S: Stream>(
        &self,
        streams: &mut Vec<S>,
        limit: Limit,
        round: &mut Round,
    ) -> Result<()> {
        let totals = Rc::new(Totals::default());
        let stopwatch = Stopwatch::start(Some(self.server.pid()))?;
        let (mut running, started) = (JoinSet::new(), Instant::now());
        for stream in streams.drain(..) {
            running.spawn_local(drive(stream, started, limit, Rc::clone(&totals)));
        }
        while let Some(stream) = running.join_next().await {
            streams.push(stream??);
        }
        stopwatch.stop(round)?;
        round.operations += totals.operations.get();
        round.latencies.add(&totals.latencies.borrow());
        Ok(())
    }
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
