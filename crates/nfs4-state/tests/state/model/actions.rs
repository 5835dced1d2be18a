//! Each request, sent to the manager and checked against the reference.

use super::World;
use super::reference::{Delegation, Holder, cells, exclude, usage};
use super::step::{Action, Verb};
use crate::fixture::*;

pub fn choose<T>(all: impl Iterator<Item = T>, pick: usize) -> Option<T> {
    let mut all = Vec::from_iter(all);
    pick.checked_rem(all.len())
        .map(|index| all.swap_remove(index))
}

pub fn next(stateid: StateId) -> StateId {
    StateId {
        seqid: stateid.seqid + 1,
        ..stateid
    }
}

impl World<'_> {
    pub(super) fn act(&mut self, client: usize, action: Action) {
        let (reference, peer) = (&mut self.reference, &self.peers[&client]);
        let opens = reference.opens.iter().filter(|it| it.0.0 == client);
        let open = choose(opens.map(|(key, it)| (*key, it.0)), action.pick);
        let locks = reference
            .lock_stateids
            .iter()
            .filter(|it| it.0.0.0 == client);
        let lock = choose(locks.map(|(key, it)| (*key, *it)), action.pick);
        let delegations = reference.delegations.iter().filter(|it| it.0.0 == client);
        let delegation = choose(delegations.map(|(key, it)| (*key, it.stateid)), action.pick);
        match (action.verb, open, lock, delegation) {
            (Verb::Close, Some((key, stateid)), ..) => {
                assert_eq!(peer.close(stateid, key.2), Ok(()));
                reference.close(key);
            }
            (Verb::Lock | Verb::LockBlocking, Some((key, _)), ..) => self.lock(key, action),
            (Verb::Unlock, _, Some((key, stateid)), _) => {
                assert_eq!(
                    peer.unlock(stateid, key.0.2, action.range),
                    Ok(next(stateid))
                );
                reference.lock_stateids.insert(key, next(stateid));
                for at in cells(action.range) {
                    reference.cells.remove(&(key.0, at));
                }
            }
            (Verb::Free, _, Some((key, stateid)), _) => {
                // RELEASE_LOCKOWNER is for all of the owner's stateids.
                let is_meant = |other: &(Holder, &str)| {
                    *other == key
                        || (peer.v41.is_none() && (other.0.0, other.0.1) == (client, key.0.1))
                };
                let in_use = reference
                    .lock_stateids
                    .keys()
                    .any(|it| is_meant(it) && reference.holds_locks(it.0));
                assert_eq!(
                    peer.free(stateid, key.0.1).err(),
                    in_use.then_some(Error::LocksHeld)
                );
                reference
                    .lock_stateids
                    .retain(|it, _| in_use || !is_meant(it));
            }
            (Verb::Return, .., Some((key, stateid))) => {
                assert_eq!(peer.give_back(stateid, key.1), Ok(()));
                reference.delegations.remove(&key);
            }
            (Verb::TestLock, ..) => {
                let result = peer.test_lock(action.owner, action.file, (action.range, action.kind));
                let expected = reference.require_no_grace().and_then(|()| {
                    reference.make_way(Some(client), action.file, Share::default(), Error::Locked)
                });
                assert_eq!(result.as_ref().err(), expected.err().as_ref());
                if let Ok(conflict) = result {
                    self.judge(
                        (client, action.owner, action.file),
                        action,
                        conflict.as_ref(),
                    );
                }
            }
            (Verb::Write, ..) => {
                let known = peer.v41.is_some().then_some(client);
                let expected = reference
                    .require_no_grace()
                    .and_then(|()| reference.make_way(known, action.file, WRITE, Error::Locked));
                assert_eq!(
                    peer.io(StateId::ANONYMOUS, action.file, Modes::WRITE),
                    expected
                );
            }
            (Verb::Complete, ..) if peer.v41.is_some() => {
                let again = reference.clients[&client].complete;
                assert_eq!(
                    peer.complete().err(),
                    again.then_some(Error::CompleteAlready)
                );
                reference.complete(client);
            }
            (Verb::DelegateDirectory, ..) if peer.v41.is_some() => self.delegate_directory(client),
            (Verb::ChangeDirectory, ..) => self.change_directory(client),
            (Verb::BadRequest, ..) => self.send_bad_requests(client, action),
            (Verb::Open | Verb::OpenDelegated | Verb::Abandon | Verb::Lock, ..) => {
                self.open(client, action)
            }
            _ => {}
        }
    }

    pub(super) fn is_reclaim(&self, action: Action) -> bool {
        action.reclaim
            >= if self.reference.awaited.is_some() {
                2
            } else {
                7
            }
    }

    fn open(&mut self, client: usize, action: Action) {
        let Action {
            file,
            share,
            owner,
            kind,
            ..
        } = action;
        let reclaim = self.is_reclaim(action);
        let (claim, denied) = if reclaim {
            (Claim::Reclaim, Error::ReclaimConflict)
        } else {
            (Claim::New, Error::ShareDenied)
        };
        let (reference, peer, server) = (&mut self.reference, &self.peers[&client], self.server);
        let expected = reference
            .admit(client, reclaim)
            .and_then(|()| reference.make_way(Some(client), file, share, denied));
        let result = match action.verb {
            Verb::Abandon => {
                let result = peer.request(Via::Open(owner), |asker| {
                    let admission =
                        server.run(server.state.admit_open(asker, owner.as_bytes(), claim))?;
                    let reservation = ready(server.reserve(&admission, file, share))?;
                    drop(server.state.offer_delegation(
                        &admission,
                        &reservation,
                        kind,
                        &file.inode,
                    ));
                    Err::<(), _>(Error::NoEnt)
                });
                return assert_eq!(result, expected.and(Err(Error::NoEnt)));
            }
            Verb::OpenDelegated => peer
                .open_delegated(owner, (file, share, claim), kind)
                .map(|(open, delegation)| (open, delegation.ok())),
            _ => peer.open_with(owner, (file, share, claim), |_, _| None),
        };
        assert_eq!(result.map(drop), expected);
        self.seen.note(format_args!("open {claim:?} {expected:?}"));
        let Ok((stateid, delegation)) = result else {
            return;
        };
        let key = (client, owner, file);
        let mut total = share;
        if let Some(&(before, held)) = self.reference.opens.get(&key) {
            assert_eq!(stateid, next(before));
            total = Share::new(held.access | share.access, held.deny | share.deny);
        }
        self.reference.opens.insert(key, (stateid, total));
        self.granted(client, stateid, file);
        if let Some(stateid) = delegation {
            let reference = &mut self.reference;
            let opens = reference
                .opens
                .iter()
                .map(|(key, it)| (key.0, key.2, usage(it.1)));
            let others = reference
                .delegations
                .iter()
                .map(|(key, it)| (key.0, key.1, it.kind));
            assert!(
                !opens
                    .chain(others)
                    .any(|it| it.0 != client && it.1 == file && exclude(it.2, kind))
            );
            let recalled = reclaim.then_some((reference.now, reference.now));
            assert!(
                reference
                    .delegations
                    .insert(
                        (client, file),
                        Delegation {
                            stateid,
                            kind,
                            granted: reference.now,
                            recalled
                        }
                    )
                    .is_none()
            );
            self.granted(client, stateid, file);
            self.seen.note(format_args!("delegated {claim:?}"));
        }
    }

    pub(super) fn granted(&mut self, client: usize, stateid: StateId, file: FileKey) {
        assert!(
            self.is_on_record(client),
            "state was granted before its record"
        );
        self.history
            .issued
            .push((self.peers[&client].id, stateid, file));
    }
}
