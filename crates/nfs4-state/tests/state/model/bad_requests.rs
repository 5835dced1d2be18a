//! Requests that must be refused. The comparison that follows shows that they changed nothing.

use super::World;
use super::actions::choose;
use super::step::{Action, FILES};
use crate::fixture::*;

impl World<'_> {
    fn is_current(&self, stateid: StateId) -> bool {
        let reference = &self.reference;
        reference.opens.values().any(|it| it.0 == stateid)
            || reference.lock_stateids.values().any(|it| *it == stateid)
            || reference
                .delegations
                .values()
                .any(|it| it.stateid == stateid)
    }

    /// A stateid that differs from this one in one byte, and does not happen to name other state.
    fn never_issued(&self, like: StateId) -> StateId {
        let mut changed = (0x40..=0xff).map(|bits| {
            let mut stateid = like;
            stateid.other[8] ^= bits;
            stateid
        });
        let issued = &self.history.issued;
        (changed.find(|new| issued.iter().all(|it| it.1.other != new.other))).unwrap()
    }

    pub(super) fn send_bad_requests(&self, client: usize, action: Action) {
        let (server, peer) = (self.server, &self.peers[&client]);
        // In 4.0 the stateid of another client of this run would simply be that client's request.
        let is_usable = |id: ClientId| {
            peer.v41.is_some() || id == peer.id || !self.peers.values().any(|it| it.id == id)
        };
        let issued = self
            .history
            .issued
            .iter()
            .rev()
            .filter(|it| is_usable(it.0));
        let Some(&(holder, mut stateid, mut file)) = choose(issued, action.pick) else {
            return;
        };
        let is_valid = holder == peer.id && self.is_current(stateid);
        match action.reclaim {
            0 => stateid.seqid += 1 << 20,
            1 => stateid = self.never_issued(stateid),
            _ if is_valid => file = FILES[usize::from(file == FILES[0])],
            _ => {}
        }
        let request = LockRequest {
            file,
            reclaim: server.state.in_grace(),
            ..lock_request(action.range, action.kind)
        };
        let refuse_all = |asker: Requester<'_, Test>| {
            let state = &server.state;
            assert!(ready(state.close(asker, stateid, file)).is_err());
            assert!(ready(state.open_downgrade(asker, stateid, file, action.share)).is_err());
            assert!(state.unlock(asker, stateid, file, action.range).is_err());
            for locker in [
                Locker::Existing(stateid),
                Locker::New {
                    open: stateid,
                    owner: b"one",
                },
            ] {
                assert!(server.run(state.lock(asker, locker, &request)).is_err());
            }
        };
        assert!(peer.io(stateid, file, Modes::READ).is_err());
        assert!(peer.give_back(stateid, file).is_err());
        if let Some(v41) = &peer.v41 {
            let slot = v41.slot(0);
            refuse_all(requester(&slot));
            let skipping = v41.request(0, slot.result().sequence + 2);
            drop(slot);
            assert_eq!(v41.send(skipping).err(), Some(Error::SeqMisordered));
        } else {
            let seqid = peer.next_seqid(stateid);
            assert!(server.begin(stateid, seqid + 1).is_err());
            // The turn is dropped, which leaves the seqid unused.
            if let Ok(SeqidOutcome::New(turn)) = server.begin(stateid, seqid) {
                refuse_all(requester(&turn));
            }
        }
    }
}
