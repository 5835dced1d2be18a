//! Logging whom the grace period awaits, as it starts and as it ends.

use std::hash::Hasher;
use std::time::Duration;

use nfs4_state::ClientId;
use nfs4_state::admin::AwaitedClient;
use siphasher::sip::SipHasher13;

use crate::runtime::{Escaped, clock};
use crate::state::State;

/// The log names no more clients than this at a time.
const MOST_NAMED: usize = 20;

/// Stands for the ID of a client that has not come back. It is the same after every start.
pub(crate) fn id_from_name(client: &AwaitedClient) -> ClientId {
    let mut hasher = SipHasher13::new();
    hasher.write_u8(client.sessions.into());
    hasher.write(&client.name);
    ClientId(hasher.finish())
}

/// Rounds up, so that a client is never awaited for 0 s while it has time.
pub(crate) fn seconds_left(client: &AwaitedClient) -> u64 {
    client.time_left.as_secs_f64().ceil() as u64
}

pub(crate) fn report_start(state: &State, period: Duration, was_planned: bool) {
    let awaited = state.clients().awaited(clock::now());
    if awaited.is_empty() {
        return;
    }
    tracing::info!(
        "in grace for up to {} s, while {} clients reclaim their state; {}",
        period.as_secs(),
        awaited.len(),
        match was_planned {
            true => "the last stop was planned",
            false => "there is no record of a planned stop",
        }
    );
    for client in awaited.iter().take(MOST_NAMED) {
        tracing::info!(
            "awaiting {} for {} s",
            describe(client),
            seconds_left(client)
        );
    }
    if awaited.len() > MOST_NAMED {
        let more = awaited.len() - MOST_NAMED;
        tracing::info!("awaiting {more} more clients; see `nfs4d clients`");
    }
}

pub(super) fn report_end(state: &State) {
    let mut missed = state.clients().missed_grace();
    // A 4.0 client has no way to say that it has finished.
    missed.retain(|it| it.sessions || it.client.is_none());
    if missed.is_empty() {
        return tracing::info!("the grace period is over; no client is missing");
    }
    let absent = missed.iter().filter(|it| it.client.is_none()).count();
    tracing::info!(
        "the grace period is over; {absent} clients did not come back, and {} did not finish \
         reclaiming",
        missed.len() - absent
    );
    for client in missed.iter().take(MOST_NAMED) {
        let failure = client.client.map_or("come back", |_| "finish reclaiming");
        tracing::info!("{} did not {failure}", describe(client));
    }
    if missed.len() > MOST_NAMED {
        let more = missed.len() - MOST_NAMED;
        tracing::info!("{more} more clients did not come back or finish");
    }
}

fn describe(client: &AwaitedClient) -> String {
    let id = client.client.unwrap_or_else(|| id_from_name(client));
    let address = (client.address).map_or("an unknown address".into(), |it| it.to_string());
    format!(
        "client {:016x} ({}) at {address}",
        id.0,
        Escaped(&client.name)
    )
}
