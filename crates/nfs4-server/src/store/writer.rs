//! The thread that makes the state manager's records durable, many in one sync.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nfs4_export::{BackgroundTask, BackgroundTasks, Importance};
use nfs4_state::{ClientRecord, Receipt};

use super::updater::Updater;
use super::{RecordChange, StoredClient, StoredHoldings, planned_stop};
use crate::runtime::limited;

/// How often a backlog is tried while no other change comes.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

enum Command {
    Change(nfs4_state::RecordChange, Receipt),
    Lease(Duration),
    Stop(Option<Vec<u8>>),
}

pub(crate) struct RecordWriter(Sender<Command>);

impl RecordWriter {
    pub(crate) fn start(
        updater: Updater,
        stored_lease: Option<Duration>,
        background: &BackgroundTasks,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let (sender, commands) = mpsc::channel();
        let task = background.add("records", Importance::Essential);
        let thread = thread::Builder::new()
            .name("records".into())
            .spawn(move || write(updater, &commands, stored_lease, task))?;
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

    /// Ends the thread once it has written all earlier changes, and then the record of a planned
    /// stop.
    pub(crate) fn stop(&self, record: Option<Vec<u8>>) {
        let _ = self.0.send(Command::Stop(record));
    }
}

fn write(
    mut updater: Updater,
    commands: &Receiver<Command>,
    mut stored_lease: Option<Duration>,
    task: BackgroundTask,
) {
    // The start has used the record of the last stop, or found it of no use.
    task.step(|| planned_stop::remove(updater.store()));
    let (mut lease, mut stopping, mut stop_record) = (stored_lease, false, None);
    while !stopping {
        let wait = if updater.is_behind() {
            RETRY_INTERVAL
        } else {
            Duration::MAX
        };
        let first = match commands.recv_timeout(wait) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let (mut changes, mut receipts) = (Vec::new(), Vec::new());
        for command in first.into_iter().chain(commands.try_iter()) {
            match command {
                Command::Change(change, receipt) => {
                    changes.extend(stored(change));
                    receipts.push(receipt);
                }
                Command::Lease(new) => lease = Some(new),
                Command::Stop(record) => (stopping, stop_record) = (true, record),
            }
        }
        let new_lease = lease.filter(|_| lease != stored_lease);
        changes.extend(new_lease.map(RecordChange::Lease));
        if changes.is_empty() && !updater.is_behind() {
            continue;
        }
        if task.step(|| write_batch(&mut updater, &changes, receipts)) {
            stored_lease = lease;
        }
    }
    match stop_record {
        Some(record) if !updater.is_behind() => {
            task.step(|| planned_stop::write(updater.store(), &record));
        }
        Some(_) => planned_stop::report_unwritten("the client records could not be written"),
        None => {}
    }
}

/// `changes` starts with a pair for each receipt. Says whether all are written.
fn write_batch(updater: &mut Updater, changes: &[RecordChange], receipts: Vec<Receipt>) -> bool {
    let Err(error) = updater.apply(changes) else {
        receipts.into_iter().for_each(Receipt::confirm);
        return true;
    };
    limited!(
        error,
        "clients that are not on record cannot open files: {error}"
    );
    let pairs = changes.chunks(2).zip(receipts);
    let updates = pairs.filter_map(|(pair, receipt)| match pair {
        [RecordChange::Insert(client), holdings] if updater.is_on_record(client) => {
            Some((holdings.clone(), receipt))
        }
        _ => None,
    });
    let (holdings, receipts): (Vec<_>, Vec<_>) = updates.unzip();
    if !holdings.is_empty() && updater.defer(holdings) {
        receipts.into_iter().for_each(Receipt::confirm);
    }
    false
}

/// A client's holdings are always written with its record, so that the two never disagree.
fn stored(change: nfs4_state::RecordChange) -> [RecordChange; 2] {
    match change {
        nfs4_state::RecordChange::Insert(record) => {
            let (sessions, name) = (record.sessions, record.name);
            let principal = record.principal.as_bytes().to_vec();
            let holdings =
                (record.holdings).map(|it| StoredHoldings::new(it.bits(), record.details));
            [
                RecordChange::Insert(StoredClient::new(sessions, name.clone(), principal)),
                RecordChange::Holdings {
                    sessions,
                    name,
                    holdings,
                },
            ]
        }
        nfs4_state::RecordChange::Remove(ClientRecord { sessions, name, .. }) => [
            RecordChange::Holdings {
                sessions,
                name: name.clone(),
                holdings: None,
            },
            RecordChange::Remove { sessions, name },
        ],
    }
}
