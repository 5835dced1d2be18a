//! What must hold between any two steps.

use std::collections::{BTreeSet, HashSet};

use super::World;
use super::step::{CELLS, CLIENTS, FILES, cell};
use crate::fixture::*;

impl World<'_> {
    pub(super) fn index_of(&self, id: ClientId) -> usize {
        *self
            .peers
            .iter()
            .find(|(_, peer)| peer.id == id)
            .expect("an old incarnation has state")
            .0
    }

    pub(super) fn compare(&self) {
        let (state, reference) = (&self.server.state, &self.reference);
        assert_eq!(state.in_grace(), reference.awaited.is_some());

        let clients = state.clients().list(self.server.now());
        assert_eq!(
            BTreeSet::from_iter(clients.iter().map(|it| (self.index_of(it.id), it.lapsed))),
            reference
                .clients
                .keys()
                .map(|&it| (it, reference.has_lapsed(it)))
                .collect(),
        );
        assert_eq!(
            state
                .clients()
                .list_opens()
                .into_iter()
                .map(|it| (self.index_of(it.client), it.owner, it.file.key(), it.share))
                .collect::<HashSet<_>>(),
            reference
                .opens
                .iter()
                .map(|(key, it)| (key.0, key.1.into(), key.2, it.1))
                .collect(),
        );
        let held = state
            .clients()
            .list_locks()
            .into_iter()
            .filter(|it| !it.waiting);
        assert_eq!(
            BTreeSet::from_iter(held.map(|it| (it.owner, it.file.key(), it.range, it.kind))),
            reference
                .locks()
                .into_iter()
                .map(|(key, range, kind)| (self.peers[&key.0].owner(key.1), key.2, range, kind))
                .collect(),
        );
        assert_eq!(
            BTreeSet::from_iter(state.delegations().list().iter().map(|it| {
                (
                    self.index_of(it.client_id()),
                    it.file(),
                    it.kind(),
                    self.is_recalled(it.stateid(), it.file()),
                )
            })),
            reference
                .delegations
                .iter()
                .map(|(key, it)| (key.0, key.1, it.kind, it.recalled.is_some()))
                .collect(),
        );

        let counts = state.clients().counts();
        let open_files = reference.opens.keys().map(|key| key.2);
        let files =
            BTreeSet::from_iter(open_files.chain(reference.delegations.keys().map(|key| key.1)));
        assert_eq!(
            (
                counts.opens,
                counts.lock_stateids,
                counts.delegations,
                counts.files
            ),
            (
                reference.opens.len(),
                reference.lock_stateids.len(),
                reference.delegations.len(),
                files.len()
            ),
        );
        self.compare_mirror();
        self.compare_records();
    }

    fn compare_mirror(&self) {
        for file in FILES
            .into_iter()
            .filter_map(|key| self.server.state.file(key))
        {
            for at in 0..CELLS.len() {
                let held = self
                    .reference
                    .cells
                    .iter()
                    .filter(|(key, _)| (key.0.2, key.1) == (file.key(), at));
                let union = held.map(|(_, kind)| *kind).max();
                assert_eq!(
                    [cell(at).first(), cell(at).last()].map(|offset| file.mirrored(offset)),
                    [union; 2]
                );
            }
        }
    }

    /// Whoever could lose state is off the record, and whoever could not is on it.
    fn compare_records(&self) {
        let reference = &self.reference;
        for client in 0..CLIENTS.len() {
            let is_awaited = reference
                .awaited
                .as_ref()
                .is_some_and(|all| all.contains(&client));
            let expected = match reference.clients.get(&client) {
                _ if is_awaited => true,
                None => false,
                Some(it) if reference.has_lapsed(client) || !it.complete => false,
                Some(_) if reference.holds_files(client) => true,
                Some(_) => continue,
            };
            assert_eq!(
                self.is_on_record(client),
                expected,
                "the record of client {client}"
            );
        }
    }
}
