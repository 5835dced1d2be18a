//! The clients that work through restarts, and what they have seen.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use nfs4_client::{Client, Error, Result};
use nfs4_wire::Status;
use tokio::time::sleep;

use super::locker::{Lock, Locker};
use super::writer::Writer;

const WRITERS: u32 = 6;
pub const MOMENT: Duration = Duration::from_millis(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    LostChange(String),
    ReclaimRefused(Status),
    HeldTwice(Lock, Lock),
}

/// The locks, counts and faults that all clients have seen.
#[derive(Default)]
pub struct Outcomes {
    pub locks: RefCell<Vec<Lock>>,
    pub faults: RefCell<Vec<Fault>>,
    pub changes: Cell<usize>,
    pub unanswered: Cell<usize>,
    pub grants: Cell<usize>,
    pub denials: Cell<usize>,
    pub reclaims: Cell<usize>,
    /// How many clients with a lock have yet to reconnect, on purpose.
    pub holders_away: Cell<usize>,
    /// Locks granted meanwhile.
    pub early_grants: Cell<usize>,
}

impl Outcomes {
    pub fn answers(&self) -> usize {
        self.changes.get() + self.grants.get()
    }
}

pub fn count(counter: &Cell<usize>) {
    counter.set(counter.get() + 1);
}

/// Repeats a call while the server answers GRACE or DELAY.
pub async fn retry_while_delayed<T>(mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    loop {
        match call().await {
            Err(error) if matches!(error.status(), Some(Status::GRACE | Status::DELAY)) => {
                sleep(MOMENT).await;
            }
            outcome => return outcome,
        }
    }
}

pub enum WorkloadClient {
    Writer(Writer),
    Locker(Locker),
}

impl WorkloadClient {
    /// Makes the clients' files in `export`, and gets the files' handles through `client`.
    pub async fn create_all(export: &Path, client: &Client, random: &mut Rng) -> Result<Vec<Self>> {
        let mut load_clients = Self::create_lockers(export, client, &[1, 2, 1, 2], random).await?;
        for number in 0..WRITERS {
            let writer = Writer::new(export, client, number, random.fork()).await?;
            load_clients.push(Self::Writer(writer));
        }
        Ok(load_clients)
    }

    /// Makes one in each of `minors`.
    pub async fn create_lockers(
        export: &Path,
        client: &Client,
        minors: &[u32],
        random: &mut Rng,
    ) -> Result<Vec<Self>> {
        let mut lockers = Vec::new();
        for (number, &minor) in (0..).zip(minors) {
            let locker = Locker::new(export, client, number, minor, random.fork()).await?;
            lockers.push(Self::Locker(locker));
        }
        Ok(lockers)
    }

    /// Connects, and works until something fails.
    pub async fn work(&mut self, server: SocketAddr, outcomes: &Outcomes) -> Error {
        let Err(error) = match self {
            Self::Writer(writer) => writer.work(server, outcomes).await,
            Self::Locker(locker) => locker.work(server, outcomes).await,
        };
        error
    }

    pub fn holds_a_lock(&self) -> bool {
        matches!(self, Self::Locker(locker) if locker.holds_a_lock())
    }

    pub fn check(&mut self, outcomes: &Outcomes) {
        if let Self::Writer(writer) = self {
            writer.check(outcomes);
        }
    }
}
