//! Taking back pins and descriptors when they run short, and logging who holds the most.

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nfs4_export::Exports;
use nfs4_state::ClientId;

use super::{ClientPins, PinAccounts};
use crate::runtime::{clock, limited};
use crate::state::{State, show_client};

/// After a search has found no courtesy client, refused requests do not search again for this long.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait for an expired client's pins before expiring another client.
const TEARDOWN_TIME: Duration = Duration::from_millis(200);
const RECALL_INTERVAL: Duration = Duration::from_secs(1);

impl PinAccounts {
    /// Called after a pin was refused. Expires the courtesy client that has the most pins, or else
    /// recalls delegations. Returns whether to try again.
    pub(crate) async fn try_to_free(
        &self,
        state: &State,
        request: impl Fn() -> String,
        move_to_worker: impl Future<Output = ()>,
    ) -> bool {
        if !is_due(&self.teardown_ends) {
            return true;
        }
        if !is_due(&self.next_expiry) {
            return false;
        }
        // The search takes too long for a network thread.
        move_to_worker.await;
        let largest = self.largest_holder(state, |it| it.required + it.delegations);
        let Some((client, count)) = largest else {
            return false;
        };
        if !has_lapsed(state, client) {
            postpone(&self.next_expiry, EXPIRY_INTERVAL);
            limited!(
                warn,
                "refused a pin to {}: {} holds the most, {count}; raise the limit `descriptors`",
                request(),
                show_client(state, client)
            );
            self.recall_delegations(state);
            return false;
        }
        if state.clients().expire(client, clock::now()) {
            postpone(&self.teardown_ends, TEARDOWN_TIME);
        }
        true
    }

    /// Called once a second.
    pub(crate) fn review(&self, state: &State, exports: &Exports) {
        self.mirror_reclaimed_locks(state, exports);
        let has_lapsed = |client| has_lapsed(state, ClientId(client));
        let Some(shortage) = exports.review_descriptors(has_lapsed) else {
            return;
        };
        let open_files = |(client, count)| {
            let client = show_client(state, ClientId(client));
            format!(", and {client} has the most files open, {count}")
        };
        limited!(
            warn,
            "out of descriptors, so {}: the file system of {} holds the most, {}{}; raise the limit \
             `descriptors`",
            match shortage.has_delayed {
                true => "requests were delayed",
                false => "open files gave up theirs",
            },
            shortage.file_system.display(),
            shortage.descriptors,
            shortage.client.map(open_files).unwrap_or_default()
        );
    }

    fn mirror_reclaimed_locks(&self, state: &State, exports: &Exports) {
        let keys = std::iter::from_fn(|| self.unmirrored.pop());
        let files = keys.filter_map(|key| state.file(key));
        for file in files.take(exports.pins_left()) {
            file.unavailable.note_unmirrored();
            state.request_mirror_update(file.key());
        }
    }

    fn recall_delegations(&self, state: &State) {
        if is_due(&self.next_recall)
            && let Some((client, _)) = self.largest_holder(state, |it| it.delegations)
        {
            postpone(&self.next_recall, RECALL_INTERVAL);
            state.delegations().recall_some(client, clock::now());
        }
    }

    /// The courtesy client with the highest count, or else the live client with the highest.
    fn largest_holder(
        &self,
        state: &State,
        count: fn(&ClientPins) -> usize,
    ) -> Option<(ClientId, usize)> {
        let counts = self.by_client.iter();
        // Collected first, so that the state manager is not called under a shard's lock.
        let counts: Vec<_> = counts.map(|it| (*it.key(), count(&it))).collect();
        (counts.into_iter().filter(|&(_, count)| count != 0))
            .min_by_key(|&(client, count)| (!has_lapsed(state, client), Reverse(count)))
    }
}

/// A client that is gone is no courtesy client, though a removed file counts against it for as long
/// as another client has the file open.
fn has_lapsed(state: &State, client: ClientId) -> bool {
    let now = clock::now();
    !state.clients().is_alive(client, now) && state.clients().info(client, now).is_some()
}

fn is_due(time: &AtomicU64) -> bool {
    clock::now().as_millis() >= time.load(Relaxed)
}

fn postpone(time: &AtomicU64, interval: Duration) {
    time.store((clock::now() + interval).as_millis(), Relaxed);
}
