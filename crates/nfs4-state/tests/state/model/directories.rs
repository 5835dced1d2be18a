//! Delegating and changing a directory, checked against the reference.

use super::World;
use super::reference::Delegation;
use super::step::DIRECTORY;
use crate::fixture::*;

impl World<'_> {
    pub(super) fn delegate_directory(&mut self, client: usize) {
        let (reference, peer) = (&mut self.reference, &self.peers[&client]);
        let was_on_record = self.server.on_record();
        let Ok(stateid) = peer.delegate_directory(DIRECTORY) else {
            return;
        };
        assert_eq!(reference.require_no_grace(), Ok(()));
        assert_eq!(self.server.on_record(), was_on_record);
        let delegation = Delegation {
            stateid,
            kind: LockKind::Read,
            granted: reference.now,
            recalled: None,
        };
        let earlier = (reference.delegations).insert((client, DIRECTORY), delegation);
        assert!(earlier.is_none());
        self.history.issued.push((peer.id, stateid, DIRECTORY));
        self.seen.note("delegated a directory");
    }

    pub(super) fn change_directory(&mut self, client: usize) {
        let (reference, peer) = (&mut self.reference, &self.peers[&client]);
        let known = peer.v41.is_some().then_some(client);
        let expected = reference.make_way(known, DIRECTORY, WRITE, Error::Locked);
        assert_eq!(peer.change_directory(DIRECTORY), expected);
        self.seen
            .note(format_args!("change a directory {expected:?}"));
    }
}
