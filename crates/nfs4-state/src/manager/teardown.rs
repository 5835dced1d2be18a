//! Taking apart the state of a client that has been retired.

use crate::client::Client;
use crate::sync::{Arc, Ordering, Trigger};
use crate::tables::StateidTable;
use crate::{ClientId, Effect, FileKey, Host, Modes, StateManager};

const OPENS_BETWEEN_YIELDS: usize = 512;

/// A retired client whose state waits for [`StateManager::tear_down`].
pub(crate) struct Retired<H: Host> {
    pub(crate) client: Arc<Client<H>>,
    on_teardown: Trigger,
}

impl<H: Host> StateManager<H> {
    /// Unlinks a retired client. Until its state has gone, what conflicts with that gets `Delay`.
    pub(crate) fn destroy(&self, client: &Arc<Client<H>>) {
        let is_deferred = self.config.defer_long_work && !client.tables.lock().is_empty();
        if is_deferred {
            let retired = Arc::new(Retired {
                client: client.clone(),
                on_teardown: Trigger::new(),
            });
            let _ = self.retired.try_insert(client.id, &retired);
        }
        self.clients.remove(&client.id, client);
        let sessions = std::mem::take(&mut client.record.lock().sessions);
        for session in sessions.iter().filter_map(|id| self.sessions.get(id)) {
            self.sessions.remove(&session.id, &session);
        }
        match is_deferred {
            true => self.effects.push(Effect::TearDown(client.id)),
            false => self.release_state(client),
        }
    }

    /// Carries out [`Effect::TearDown`]. It takes time in proportion to the client's state, and
    /// holds no lock for long.
    pub fn tear_down(&self, client: ClientId) {
        if let Some(retired) = self.retired.get(&client) {
            self.release_state(&retired.client);
            self.retired.remove(&client, &retired);
        }
    }

    /// Waits until the clients that have gone hold no locks in a file. The mirror may have those
    /// until [`update_mirror`](Self::update_mirror).
    pub async fn lockers_torn_down(&self, file: FileKey) {
        let file = self.files.get(file);
        let lockers = file.and_then(|it| Some(it.state.lock().locks.as_ref()?.clients()));
        for client in lockers.unwrap_or_default() {
            self.torn_down(client).await;
        }
    }

    pub(crate) async fn torn_down(&self, client: ClientId) {
        let retired = self.retired.get(&client);
        if let Some(signal) = retired.map(|it| it.on_teardown.signal()) {
            signal.wait().await;
        }
    }

    /// What keeps others out goes first.
    pub(crate) fn release_state(&self, client: &Client<H>) {
        for delegation in client.delegations() {
            self.end_delegation(client, &delegation, None);
        }
        let excludes_others = client.tables.lock().lock_count() > 0 || client.has_deny_modes();
        let exclusive = client.opens().take_while(|_| excludes_others).filter(|it| {
            it.has_locked.load(Ordering::Relaxed) || it.state.lock().share.deny != Modes::NONE
        });
        for (done, open) in (1_usize..).zip(exclusive.chain(client.opens())) {
            // A thread that is woken on this core would otherwise wait for the end of the time slice.
            if done.is_multiple_of(OPENS_BETWEEN_YIELDS) {
                std::thread::yield_now();
            }
            self.release_locks(client, &open);
            open.destroy(client, false);
        }
        // Otherwise its owners would be freed by whichever thread drops the client last.
        let mut tables = client.tables.lock();
        let rest = std::mem::replace(&mut *tables, StateidTable::new(client.hasher.clone()));
        // An admission can outlast its request.
        tables.promised_opens = rest.promised_opens;
        drop(tables);
    }
}
