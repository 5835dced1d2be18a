//! Expiring a client whose lease has run out. By courtesy it keeps its state until that is in
//! another client's way, room is short, or a day has passed (RFC 8881 section 8.4.3).

use std::time::Duration;

use super::{ClientId, Host, StateManager, Time};
use crate::client::Client;
use crate::effect::{Effect, Notice};

const LONGEST_COURTESY: Duration = Duration::from_secs(24 * 60 * 60);

impl<H: Host> StateManager<H> {
    pub(crate) fn is_alive(&self, client: ClientId, now: Time) -> bool {
        (self.clients.get(client)).is_some_and(|it| it.lease.is_alive(now))
    }

    pub(crate) fn expire(&self, client: ClientId, now: Time) -> bool {
        (self.clients.get(client)).is_some_and(|it| self.try_expire(&it, now))
    }

    pub(crate) fn try_expire(&self, client: &Client<H>, now: Time) -> bool {
        if !client.lease.has_lapsed(now) {
            return false;
        }
        client.take_off_record_if(|| client.lease.has_lapsed(now));
        let can_expire = || client.can_expire(now);
        let has_expired = self.with_name(&client.name, |it| it.retire_if(client, can_expire));
        if has_expired && client.is_confirmed() {
            (self.effects).push(Effect::Notice(Notice::Expired(client.id)));
        }
        has_expired
    }

    pub(super) fn review_lapsed(&self, client: &Client<H>, now: Time) {
        if !client.stateids.holds_files()
            || self.pressure.is_on()
            || self.clients.is_nearly_full()
            || client.lease.has_lapsed_for(LONGEST_COURTESY, now)
        {
            self.try_expire(client, now);
            return;
        }
        // Off the record, the client prolongs no grace period, and can be expired without a wait.
        client.take_off_record_if(|| client.lease.has_lapsed(now));
        if client.is_off_record() && !client.set_courtesy(true) {
            let held = client.stateids.locks().filter(|it| it.holds_ranges());
            let mut locked_files: Vec<_> = held.map(|lock| lock.open.file.key).collect();
            locked_files.sort_unstable();
            locked_files.dedup();
            self.effects.push(Effect::Lapsed {
                client: client.id,
                locked_files,
            });
        }
    }
}
