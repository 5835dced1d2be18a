//! A running server, and the owners that work on it.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;
use tokio::task::JoinSet;

use super::stopwatch::Stopwatch;
use super::tree::{self, Home};
use super::{Round, Row, Setup};
use crate::latency::Latencies;
use crate::reach::{enter, patiently};
use crate::servers::RunningServer;

pub(super) struct Stage<'a> {
    pub row: Row,
    pub setup: &'a Setup,
    pub server: &'a RunningServer,
    pub export: PathBuf,
}

/// One user, and a directory of that user's files.
pub(super) struct User {
    pub client: Client,
    pub directory: FileHandle,
    pub home: Home,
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

impl Stage<'_> {
    /// Makes the row's files, and gives a new client and its users.
    pub(super) async fn populate(&self) -> Result<(Client, Vec<User>)> {
        let plan = self.row.plan(self.setup);
        let homes = tree::plant(&self.export, plan)?;
        let mut options = ClientOptions::minor(self.setup.minor).slots(plan.children);
        options.callbacks = self.setup.callbacks;
        let (client, root) = enter(self.server.address(), options, "/").await?;
        if let Some(session) = client.session() {
            let slots = session.create_session.fore_channel.max_requests;
            ensure!(
                slots >= plan.children,
                "{slots} slots would hold back {} owners",
                plan.children
            );
        }
        let mut users = Vec::new();
        for home in homes {
            let client = client.as_user(home.uid, home.gid);
            let directory = patiently!(client.lookup(&root, &home.name))?;
            users.push(User {
                client,
                directory,
                home,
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
        let tally = Rc::new(Tally::default());
        let stopwatch = Stopwatch::start(Some(self.server.pid()))?;
        let (mut running, started) = (JoinSet::new(), Instant::now());
        for stream in streams.drain(..) {
            running.spawn_local(drive(stream, started, limit, Rc::clone(&tally)));
        }
        while let Some(stream) = running.join_next().await {
            streams.push(stream??);
        }
        stopwatch.stop(round)?;
        round.operations += tally.operations.get();
        round.latencies.add(&tally.latencies.borrow());
        Ok(())
    }
}

#[derive(Default)]
struct Tally {
    operations: Cell<u64>,
    latencies: RefCell<Latencies>,
}

async fn drive<S: Stream>(
    mut stream: S,
    started: Instant,
    limit: Limit,
    tally: Rc<Tally>,
) -> Result<S> {
    let (mut steps, mut before) = (0, Instant::now());
    loop {
        let operations = stream.step().await?;
        let now = Instant::now();
        tally.operations.set(tally.operations.get() + operations);
        tally.latencies.borrow_mut().record(now - before);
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
        for file in &self.home.files {
            files.push(RemoteFile {
                name: file.name.clone().into(),
                handle: patiently!(self.client.lookup(&self.directory, &file.name))?,
                inode: file.inode,
            });
        }
        Ok(files)
    }
}
