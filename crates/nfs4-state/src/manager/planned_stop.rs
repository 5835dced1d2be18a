//! Writing down the state at a planned stop, for the next run's grace period.

use std::collections::{BTreeMap, HashMap};

use super::StateManager;
use crate::client::Client;
use crate::types::*;

impl<H: Host> StateManager<H> {
    /// Takes the clients that have nothing to reclaim off the record, so that the next start need
    /// not wait for them. Call it before stopping, and then carry out the effects.
    pub fn prepare_to_stop(&self) {
        for client in self.clients.values() {
            if !(self.in_grace() && client.reclaim.is_unfinished()) {
                client.take_off_record_if(|| !client.stateids.holds_regular_files());
            }
        }
    }

    /// What each client on record holds, or has yet to reclaim. Call it after
    /// [`prepare_to_stop`](Self::prepare_to_stop), and only once no reply can reach a client any more.
    ///
    /// It leaves out a client that is still awaited after a crash, whose record then counts again.
    pub fn planned_stop(&self) -> PlannedStop {
        let entry = |name: &ClientName, principal: &Principal| StoppedClient {
            sessions: name.uses_sessions,
            name: name.bytes.to_vec(),
            principal: principal.as_bytes().to_vec(),
            held: Vec::new(),
        };
        let mut by_name = HashMap::new();
        for it in self.recovery.grace.awaited() {
            let known = (it.is_listed_exactly).then(|| entry(&it.name, &it.principal));
            by_name.insert(it.name.clone(), known);
        }
        self.recovery.each_pending(|claimant, held| {
            if let Some(Some(stopped)) = by_name.get_mut(&claimant.name) {
                stopped.held.push(held);
            }
        });

        let mut locks = self.held_locks();
        for client in self.clients.values().iter().filter(|it| it.is_on_record()) {
            let stopped = by_name.entry(client.name.clone());
            let new = || Some(entry(&client.name, &client.principal));
            if let Some(StoppedClient { held, .. }) = stopped.or_insert_with(new) {
                held.extend(opens_of(client).chain(delegations_of(client)));
                let locks = locks.remove(&client.id).unwrap_or_default();
                held.extend(with_lock_stateids(client, locks));
            }
        }
        PlannedStop(by_name.into_values().flatten().collect())
    }

    fn held_locks(&self) -> HashMap<ClientId, Vec<Held>> {
        let mut by_client = HashMap::<_, Vec<_>>::new();
        for file in self.files.values() {
            for lock in file.held_locks() {
                let state = HeldState::Lock(lock.range, lock.kind);
                let held = Held::new(file.key.into(), stable_hash(&lock.owner.name), state);
                by_client.entry(lock.owner.client).or_default().push(held);
            }
        }
        by_client
    }
}

/// Only a 4.0 client can send a stateid of this run to the next.
fn stateid_hash<H: Host>(client: &Client<H>, serial: Serial) -> u64 {
    match client.uses_sessions() {
        true => 0,
        false => stable_hash(&StateId::new(client.id, serial, 0).other),
    }
}

fn with_lock_stateids<H: Host>(client: &Client<H>, mut locks: Vec<Held>) -> Vec<Held> {
    if !locks.is_empty() && !client.uses_sessions() {
        let serials = client.stateids.locks().map(|it| {
            let file = StoredFile::from(it.open.file.key);
            ((file, stable_hash(&it.owner.name)), it.serial)
        });
        let serials: BTreeMap<_, _> = serials.collect();
        for lock in &mut locks {
            let serial = serials.get(&(lock.file, lock.owner));
            lock.stateid = serial.map_or(0, |&it| stateid_hash(client, it));
        }
    }
    locks
}

fn opens_of<H: Host>(client: &Client<H>) -> impl Iterator<Item = Held> {
    client.stateids.opens().filter_map(|open| {
        let share = Some(open.state()).filter(|it| it.is_granted())?.share;
        let owner = stable_hash(&open.owner_name);
        let mut held = Held::new(open.file.key.into(), owner, HeldState::Open(share));
        held.stateid = stateid_hash(client, open.serial);
        Some(open.with_users(|users| held.with_users(users.permitted())))
    })
}

fn delegations_of<H: Host>(client: &Client<H>) -> impl Iterator<Item = Held> {
    let of_files = client.stateids.delegations().filter(|it| !it.is_directory);
    of_files.map(|it| {
        let mut held = Held::new(it.file.key.into(), 0, HeldState::Delegation(it.kind));
        held.stateid = stateid_hash(client, it.serial);
        held.with_users(it.users.permitted())
    })
}
