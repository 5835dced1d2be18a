//! Taking back pins and descriptors when they run short, and logging who holds the most.

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nfs4_state::ClientId;

use super::ClientPins;
use crate::nfs4::compound::Compound;
use crate::nfs4::service::Service;
use crate::request::RetryDeadline;
use crate::runtime::clock;
use crate::runtime::escape::Escaped;
use crate::runtime::log_limit::limited;

/// After no holder was found to have lapsed, for how long refused requests do not look again.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);
/// For a lapsed client's record to be removed, and its state to go.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long an expired client's pins are waited for, before another client is ended.
const TEARDOWN_TIME: Duration = Duration::from_millis(200);
const RECALL_INTERVAL: Duration = Duration::from_secs(1);

impl Compound<'_> {
    /// After a pin was refused: ends the lapsed client that has the most, or else asks for
    /// delegations back. Says whether to try again.
    pub(crate) async fn wait_for_pin(&self, deadline: &mut RetryDeadline) -> bool {
        let (service, pins) = (self.service, &self.service.pins);
        if is_due(&pins.teardown_ends) {
            if !is_due(&pins.next_expiry) {
                return false;
            }
            // The search takes too long for a network thread.
            if let Ok(current) = self.current() {
                self.task.move_to(current.handle.file_system_index()).await;
            }
            let Some((client, count)) =
                best_client_to_reclaim_from(service, |it| it.required + it.delegations)
            else {
                return false;
            };
            if !has_lapsed(service, client) {
                postpone(&pins.next_expiry, EXPIRY_INTERVAL);
                limited!(
                    warn,
                    "refused a pin to {}: {} holds the most, {count}; raise the limit `descriptors`",
                    self.task.owner.peer,
                    describe(service, client)
                );
                recall_delegations(service);
                return false;
            }
            if service.state.expire(client, clock::now()) {
                postpone(&pins.teardown_ends, TEARDOWN_TIME);
            }
        }
        let pause = service.sleep(POLL_INTERVAL);
        self.hold(deadline, pause).await.is_some()
    }
}

/// Comes once a second.
pub(crate) fn review(service: &Service) {
    mirror_reclaimed_locks(service);
    let has_lapsed = |client| has_lapsed(service, ClientId(client));
    let Some(shortage) = service.exports.review_descriptors(has_lapsed) else {
        return;
    };
    let open_files = |(client, count)| {
        let client = describe(service, ClientId(client));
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

fn mirror_reclaimed_locks(service: &Service) {
    let keys = std::iter::from_fn(|| service.pins.unmirrored.pop());
    let files = keys.filter_map(|key| service.state.file(key));
    for file in files.take(service.exports.pins_left()) {
        file.away.note_unmirrored();
        service.state.request_mirror_update(file.key());
    }
}

fn recall_delegations(service: &Service) {
    if is_due(&service.pins.next_recall)
        && let Some((client, _)) = best_client_to_reclaim_from(service, |it| it.delegations)
    {
        postpone(&service.pins.next_recall, RECALL_INTERVAL);
        service.state.recall_some(client, clock::now());
    }
}

/// The lapsed client with the highest count, or else any with the highest, and that count.
fn best_client_to_reclaim_from(
    service: &Service,
    count: fn(&ClientPins) -> usize,
) -> Option<(ClientId, usize)> {
    let counts = service.pins.by_client.iter();
    // The state is asked once the map is unlocked.
    let counts: Vec<_> = counts.map(|it| (*it.key(), count(&it))).collect();
    (counts.into_iter().filter(|&(_, count)| count != 0))
        .min_by_key(|&(client, count)| (!has_lapsed(service, client), Reverse(count)))
}

/// A removed file counts against a client that is gone for as long as another has it open.
fn has_lapsed(service: &Service, client: ClientId) -> bool {
    let (state, now) = (&service.state, clock::now());
    !state.is_alive(client, now) && state.client_info(client, now).is_some()
}

fn describe(service: &Service, client: ClientId) -> String {
    let id = format!("client {:016x}", client.0);
    let Some(info) = service.state.client_info(client, clock::now()) else {
        return id;
    };
    let address = (info.channels.last()).map(|it| format!(" at {}", it.peer.ip()));
    let name = Escaped(&info.name);
    format!("{id} ({name}{})", address.unwrap_or_default())
}

fn is_due(time: &AtomicU64) -> bool {
    clock::now().as_millis() >= time.load(Relaxed)
}

fn postpone(time: &AtomicU64, interval: Duration) {
    time.store((clock::now() + interval).as_millis(), Relaxed);
}
