//! The thread that makes the state manager's records durable, many in one sync.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nfs4_export::{BackgroundTask, BackgroundTasks, Importance};
use nfs4_state::{ClientRecord, Holdings, PreviousRun, Principal, Receipt};

use super::{RecordChange, RecordStore, Recorded, StoredClient};
use crate::runtime::limited;

enum Command {
    Change(nfs4_state::RecordChange, Receipt),
    Lease(Duration),
    Stop,
}

pub(crate) struct RecordWriter(Sender<Command>);

impl RecordWriter {
    pub(crate) fn start(
        store: Box<dyn RecordStore>,
        stored_lease: Option<Duration>,
        background: &BackgroundTasks,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let (sender, commands) = mpsc::channel();
        let task = background.add("records", Importance::Essential);
        let thread = thread::Builder::new()
            .name("records".into())
            .spawn(move || write(&*store, &commands, stored_lease, task))?;
        Ok((Self(sender), thread))
    }

    /// If the thread has stopped, the receipt is dropped, which reports the failure.
    pub(crate) fn change(&self, change: nfs4_state::RecordChange, receipt: Receipt) {
        let _ = self.0.send(Command::Change(change, receipt));
    }

    /// Sets how long the next grace period has to be.
    pub(crate) fn set_lease(&self, lease: Duration) {
        let _ = self.0.send(Command::Lease(lease));
    }

    /// Ends the thread once it has written all earlier changes.
    pub(crate) fn stop(&self) {
        let _ = self.0.send(Command::Stop);
    }
}

fn write(
    store: &dyn RecordStore,
    commands: &Receiver<Command>,
    mut stored_lease: Option<Duration>,
    task: BackgroundTask,
) {
    let (mut lease, mut stopping) = (stored_lease, false);
    while !stopping && let Ok(first) = commands.recv() {
        let (mut changes, mut receipts) = (Vec::new(), Vec::new());
        for command in [first].into_iter().chain(commands.try_iter()) {
            match command {
                Command::Change(change, receipt) => {
                    changes.extend(stored(change));
                    receipts.push(receipt);
                }
                Command::Lease(new) => lease = Some(new),
                Command::Stop => stopping = true,
            }
        }
        let new_lease = lease.filter(|_| lease != stored_lease);
        changes.extend(new_lease.map(RecordChange::Lease));
        if changes.is_empty() {
            continue;
        }
        match task.step(|| store.apply(&changes)) {
            Ok(()) => {
                stored_lease = lease;
                receipts.into_iter().for_each(Receipt::confirm);
            }
            Err(error) => limited!(
                error,
                "clients that are not on record cannot open files: {error}"
            ),
        }
    }
}

/// A client's holdings are always written with its record, so that the two never disagree.
fn stored(change: nfs4_state::RecordChange) -> [RecordChange; 2] {
    let holdings = |record: &ClientRecord, holdings: Option<Holdings>| RecordChange::Holdings {
        sessions: record.sessions,
        name: record.name.clone(),
        bits: holdings.map(|it| it.bits()),
    };
    match change {
        nfs4_state::RecordChange::Insert(record) => [
            RecordChange::Insert(StoredClient {
                sessions: record.sessions,
                principal: record.principal.as_bytes().to_vec(),
                name: record.name.clone(),
            }),
            holdings(&record, record.holdings),
        ],
        nfs4_state::RecordChange::Remove(record) => [
            holdings(&record, None),
            RecordChange::Remove {
                sessions: record.sessions,
                name: record.name,
            },
        ],
    }
}

impl Recorded {
    pub(crate) fn previous_run(self, default_lease: Duration) -> PreviousRun {
        let record = |it: StoredClient| {
            let bits = self.holdings.get(&(it.sessions, it.name.clone()));
            // A kind that only a later version knows could conflict with anything.
            let holdings = bits.map(|&bits| Holdings::from_bits(bits).unwrap_or(Holdings::ALL));
            ClientRecord::new(it.name, it.sessions, Principal::new(&it.principal))
                .with_holdings(holdings)
        };
        let clients = self.clients.into_iter().map(record).collect();
        PreviousRun::new(clients, self.lease.unwrap_or(default_lease))
    }
}
