//! A client's return after a restart.

use super::belief::{Request, State};
use super::run::{Checked, Run, Violation, require};
use super::step::{Action, BYTES, CLIENTS};
use crate::fixture::*;

impl Run<'_> {
    /// Reclaims some pieces of state. Says whether the client is free to do something else.
    pub fn recover(&mut self, who: usize, pieces: usize) -> Checked<bool> {
        if !self.peers.contains_key(&who) {
            self.connect(who);
        }
        if self.beliefs[who].has_forfeited {
            self.start_again(who)?;
        }
        for done in 0.. {
            let belief = &mut self.beliefs[who];
            let Some(&(file, state)) = belief.lost.front() else {
                break;
            };
            // The server does not know of local state, and so cannot wait for it.
            if done >= pieces && !belief.files[&file].is_local(state) {
                return Ok(false);
            }
            belief.lost.pop_front();
            if let State::Delegation(_) = state {
                self.holding(who, file).is_delegation_stale = false;
            }
            let result = self.reclaim(who, file, state)?;
            require(
                result.is_ok(),
                Violation::ReclaimRefused,
                (who, file, state, result),
            )?;
            self.note_in_grace("reclaimed", Request::For(state));
            if self.holding(who, file).is_local(state) {
                self.note_in_grace("reclaimed a local", Request::For(state));
            }
            if self.beliefs[who].lost.front().is_none_or(|it| it.0 != file) {
                let held = self.holding(who, file);
                (held.is_open_local, held.are_locks_local) = (false, false);
            }
            if self.beliefs[who].lost.is_empty() && done + 1 >= pieces {
                return Ok(false);
            }
        }
        if self.finished.insert(who) {
            self.peers[&who].complete().unwrap();
        }
        Ok(true)
    }

    /// A reclaimed delegation counts as recalled, so the rest of its file cannot wait for a lease.
    pub fn finish_delegated_files(&mut self) -> Checked {
        for ((who, file), ids) in self.stateids.clone() {
            let lost = self.beliefs[who].lost.iter();
            let pieces = lost.take_while(|it| it.0 == file).count();
            if ids.delegation.is_some() && pieces > 0 && !self.beliefs[who].has_forfeited {
                self.recover(who, pieces)?;
            }
        }
        Ok(())
    }

    /// A 4.0 client that has not noticed the restart unlocks or closes, and then forgets that state.
    pub fn release_unaware(&mut self, who: usize, file: FileKey, action: Action) -> bool {
        let range = match action {
            Action::Unlock(range) => range,
            Action::Close => bytes(0, BYTES as u64 - 1),
            _ => return false,
        };
        let held = *self.holding(who, file);
        let old = self
            .old_stateids
            .get(&(who, file))
            .copied()
            .unwrap_or_default();
        let has_stateids = old.open.is_some() && (old.lock.is_some() || held.ranges().is_empty());
        let is_unaware = matches!(CLIENTS[who].1, Minor::V40) && !self.peers.contains_key(&who);
        if !is_unaware || !has_stateids || held.delegation.is_some() {
            return false;
        }
        let state = &self.server.state;
        (old.lock).inspect(|&it| state.note_stale_release(it, file, Some(range)));
        self.holding(who, file).set_locks(range, None);
        if matches!(action, Action::Close) {
            state.note_stale_release(old.open.unwrap(), file, None);
            self.holding(who, file).close();
        }
        self.beliefs[who].lose_everything();
        self.seen.note("released with an old stateid");
        true
    }

    fn connect(&mut self, who: usize) {
        let (name, minor) = CLIENTS[who];
        let peer = (self.server).connect(minor, named(name, self.beliefs[who].boots), 1);
        peer.user.set(Some(who as u32));
        peer.expects_delegations.set(who % 2 == 1);
        self.peers.insert(who, peer);
        for held in self.beliefs[who].files.values_mut() {
            held.is_delegation_stale = matches!(minor, Minor::V40) && held.delegation.is_some();
        }
    }

    /// A client finds out that it has forfeited its state, and forgets all of it.
    fn start_again(&mut self, who: usize) -> Checked {
        if let Some(&(file, state)) = self.beliefs[who].lost.front() {
            let result = self.peers[&who].claim(file, READ, Claim::Reclaim);
            require(result.is_err(), Violation::StaleRecord, (who, file, state))?;
            self.seen.note("refused a client that came too late");
        }
        let boots = self.beliefs[who].boots + 1;
        self.beliefs[who] = Default::default();
        self.beliefs[who].boots = boots;
        self.stateids.retain(|key, _| key.0 != who);
        self.connect(who);
        Ok(())
    }

    fn reclaim(&mut self, who: usize, file: FileKey, state: State) -> Checked<Result<()>> {
        let held = *self.holding(who, file);
        let peer = &self.peers[&who];
        Ok(match state {
            State::Delegation(kind) => {
                let opened = peer.open_delegated("delegated", (file, READ, Claim::Reclaim), kind);
                opened.and_then(|(open, delegation)| {
                    self.peers[&who].close(open, file).unwrap();
                    self.stateids(who, file).delegation =
                        Some(delegation.or(Err(Error::ReclaimBad))?);
                    Ok(())
                })
            }
            State::Open(share) => {
                let opened = peer.open_with("owner", (file, share, Claim::Reclaim), |open, _| {
                    open.permitted_access(file, who as u32)
                });
                let Ok((open, permitted)) = opened else {
                    return Ok(opened.map(drop));
                };
                let needed = if self.is_exact && !held.is_open_local {
                    share.access
                } else {
                    held.overtaken
                };
                require(
                    permitted.contains(needed),
                    Violation::RightsForgotten,
                    (who, file, permitted),
                )?;
                if held.overtaken != Modes::NONE && !self.is_exact {
                    self.seen.note("kept its rights through a crash");
                }
                self.stateids(who, file).open = Some(open);
                Ok(())
            }
            State::Lock(range, kind) => self.send_lock(who, file, (range, kind), true),
        })
    }
}
