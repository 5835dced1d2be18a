//! Releasing the state of a client that has been retired.

use super::{Effect, StateManager};
use crate::client::{Client, NameEntry};
use crate::stateid::OpenEnd;
use crate::sync::{Arc, Trigger};
use crate::types::{ClientId, ClientName, Counts, Host, Modes};

const OPENS_BETWEEN_YIELDS: usize = 512;

/// A retired client whose state waits for [`StateManager::tear_down`].
pub(super) struct Retired<H: Host> {
    client: Arc<Client<H>>,
    on_teardown: Trigger,
}

impl<H: Host> StateManager<H> {
    /// Runs `change` under the name's lock, then destroys the clients that it retired.
    pub(crate) fn with_name<T>(
        &self,
        name: &ClientName,
        change: impl FnOnce(&mut NameEntry<'_, H>) -> T,
    ) -> T {
        self.clients.with_name(name, &|it| self.destroy(it), change)
    }

    /// Unlinks a retired client. Until its state is released, a conflicting request gets `Delay`.
    fn destroy(&self, client: &Arc<Client<H>>) {
        let is_deferred =
            self.config.defer_long_work && client.stateids.counts() != Counts::default();
        if is_deferred {
            let retired = Arc::new(Retired {
                client: client.clone(),
                on_teardown: Trigger::new(),
            });
            let _ = self.retired.try_insert(client.id, &retired);
        }
        self.clients.remove(client);
        self.sessions.remove_all_of(client);
        match is_deferred {
            true => self.effects.push(Effect::TearDown(client.id)),
            false => self.release_state(client),
        }
    }

    pub(crate) fn tear_down(&self, client: ClientId) {
        if let Some(retired) = self.retired.get(&client) {
            self.release_state(&retired.client);
            self.retired.remove(&client, &retired);
        }
    }

    pub(crate) async fn torn_down(&self, client: ClientId) {
        let retired = self.retired.get(&client);
        if let Some(signal) = retired.map(|it| it.on_teardown.signal()) {
            signal.wait().await;
        }
    }

    pub(crate) fn retired_clients(&self) -> impl Iterator<Item = Arc<Client<H>>> {
        (self.retired.values().into_iter()).map(|it| it.client.clone())
    }

    /// State that excludes other clients goes first: delegations, then locks and deny modes.
    fn release_state(&self, client: &Client<H>) {
        let stateids = &client.stateids;
        for delegation in stateids.delegations() {
            self.delegations.end(client, &delegation, None);
        }
        let excludes_others = stateids.counts().lock_stateids > 0 || stateids.has_deny_modes();
        let exclusive = (stateids.opens().take_while(|_| excludes_others))
            .filter(|it| it.has_locked() || it.state().share.deny != Modes::NONE);
        for (done, open) in (1_usize..).zip(exclusive.chain(stateids.opens())) {
            // A thread that is woken on this core would otherwise wait for the end of the time slice.
            if done.is_multiple_of(OPENS_BETWEEN_YIELDS) {
                std::thread::yield_now();
            }
            stateids.end_locks_of(&open, &self.locks);
            stateids.remove_open(&open, OpenEnd::Discard);
        }
        stateids.clear();
    }
}

impl<H: Host> Drop for StateManager<H> {
    /// Files and their delegations refer to each other, so they would not be freed otherwise.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.clients.values().iter().for_each(|it| self.destroy(it));
            (self.retired_clients()).for_each(|it| self.release_state(&it));
        }
    }
}
