//! What a client does once it has its state back. Under a delegation it opens and locks by itself.

use super::belief::{Request, State, usage};
use super::run::{Checked, Run};
use super::step::Action;
use crate::fixture::*;

impl Run<'_> {
    pub fn act(&mut self, who: usize, file: FileKey, action: Action) -> Checked {
        let peer = &self.peers[&who];
        let (request, answer) = match action {
            Action::Open(share) => return self.open(who, file, share),
            Action::Delegate { kind, waits } => return self.delegate(who, file, kind, waits),
            Action::Lock(range, kind) => return self.lock(who, file, range, kind),
            Action::Unlock(range) => {
                self.unlock(who, file, range);
                return Ok(());
            }
            Action::Close => {
                self.close(who, file);
                return Ok(());
            }
            Action::Return => return self.give_back(who, file).map(drop),
            Action::DelegateDirectory => {
                self.delegate_directory(who);
                return Ok(());
            }
            Action::ChangeDirectory => return self.change_directory(who),
            Action::TestLock(range, kind) => {
                let conflict = peer.test_lock("tester", file, (range, kind));
                let answer = conflict.and_then(|it| it.map_or(Ok(()), |_| Err(Error::Denied)));
                (Request::TestLock(range, kind), answer)
            }
            Action::Io(io) => (
                Request::For(State::Open(Share::new(io, Modes::NONE))),
                peer.io(StateId::ANONYMOUS, file, io),
            ),
            Action::Remove => (Request::Remove, peer.remove(file)),
            Action::TakeRights => (Request::TakeRights, peer.take_rights(file)),
        };
        if self.judge(who, file, request, answer)?.is_some() && matches!(action, Action::TakeRights)
        {
            let believers = self.beliefs.iter_mut().filter(|it| !it.has_forfeited);
            for held in believers.filter_map(|it| it.files.get_mut(&file)) {
                if let (Some(share), false) = (held.open, held.is_open_local) {
                    held.overtaken = share.access;
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, who: usize, file: FileKey, share: Share) -> Checked {
        let held = self.holding(who, file);
        if held.open.is_none() && held.delegation >= Some(usage(share)) {
            (held.open, held.is_open_local) = (Some(share), true);
        } else if self.give_back(who, file)? {
            let answer = self.peers[&who].claim(file, share, Claim::New);
            self.note_open(who, file, share, answer)?;
        }
        Ok(())
    }

    fn note_open(
        &mut self,
        who: usize,
        file: FileKey,
        share: Share,
        answer: Result<StateId>,
    ) -> Checked {
        if let Some(open) = self.judge(who, file, Request::For(State::Open(share)), answer)? {
            self.stateids(who, file).open = Some(open);
            let held = self.holding(who, file);
            held.open = Some(held.open.unwrap_or_default() | share);
        }
        Ok(())
    }

    /// If the file was closed before, it is closed again, so that only the delegation is left.
    fn delegate(&mut self, who: usize, file: FileKey, kind: LockKind, waits: bool) -> Checked {
        let before = *self.holding(who, file);
        if before.delegation.is_some() {
            return Ok(());
        }
        let share = if kind == LockKind::Read { READ } else { BOTH };
        let (peer, open) = (&self.peers[&who], (file, share, Claim::New));
        let answer = match waits {
            true => peer.open_wanting("owner", open, kind),
            false => peer.open_delegated("owner", open, kind),
        };
        self.note_open(who, file, share, answer.map(|it| it.0))?;
        if let Ok((_, Ok(delegation))) = answer {
            self.judge(who, file, Request::For(State::Delegation(kind)), Ok(()))?;
            self.holding(who, file).delegation = Some(kind);
            self.stateids(who, file).delegation = Some(delegation);
        }
        if before.open.is_none() {
            self.close(who, file);
        }
        Ok(())
    }

    fn lock(&mut self, who: usize, file: FileKey, range: Range, kind: LockKind) -> Checked {
        let share = if kind == LockKind::Read { READ } else { BOTH };
        let is_open = |run: &mut Self| {
            let open = run.holding(who, file).open;
            open.is_some_and(|it| it.access.contains(share.access))
        };
        if !is_open(self) {
            self.open(who, file, share)?;
        }
        if !is_open(self) {
            return Ok(());
        }
        if self.stateids(who, file).lock.is_none()
            && self.holding(who, file).delegation >= Some(kind)
        {
            self.holding(who, file).are_locks_local = true;
        } else if !self.give_back(who, file)? || !self.lock_on_server(who, file, (range, kind))? {
            return Ok(());
        }
        self.holding(who, file).set_locks(range, Some(kind));
        Ok(())
    }

    fn lock_on_server(
        &mut self,
        who: usize,
        file: FileKey,
        lock: (Range, LockKind),
    ) -> Checked<bool> {
        let answer = self.send_lock(who, file, lock, false);
        let request = Request::For(State::Lock(lock.0, lock.1));
        Ok(self.judge(who, file, request, answer)?.is_some())
    }

    pub fn send_lock(
        &mut self,
        who: usize,
        file: FileKey,
        (range, kind): (Range, LockKind),
        reclaim: bool,
    ) -> Result<()> {
        let ids = *self.stateids(who, file);
        let (open, owner) = (ids.open.unwrap(), b"locker");
        let locker = ids
            .lock
            .map_or(Locker::New { open, owner }, Locker::Existing);
        let request = LockRequest {
            file,
            reclaim,
            ..lock_request(range, kind)
        };
        let granted = self.peers[&who].lock_as(locker, &request)?;
        self.stateids(who, file).lock = Some(granted.or(Err(Error::Denied))?);
        Ok(())
    }

    fn unlock(&mut self, who: usize, file: FileKey, range: Range) {
        if let Some(lock) = self.stateids(who, file).lock {
            self.stateids(who, file).lock =
                Some(self.peers[&who].unlock(lock, file, range).unwrap());
        }
        self.holding(who, file).set_locks(range, None);
    }

    fn close(&mut self, who: usize, file: FileKey) {
        self.stateids(who, file).lock = None;
        if let Some(open) = self.stateids(who, file).open.take() {
            self.peers[&who].close(open, file).unwrap();
        }
        self.holding(who, file).close();
    }

    /// Puts local state on the server, and returns the delegation. Says whether none is left.
    fn give_back(&mut self, who: usize, file: FileKey) -> Checked<bool> {
        let Some(delegation) = self.stateids(who, file).delegation else {
            return Ok(true);
        };
        let held = *self.holding(who, file);
        if held.is_open_local {
            let claim = Claim::Delegated(delegation);
            let open = self.peers[&who].claim(file, held.open.unwrap(), claim);
            self.stateids(who, file).open = Some(open.unwrap());
            self.holding(who, file).is_open_local = false;
        }
        for (done, lock) in (held.ranges().into_iter().enumerate()).filter(|_| held.are_locks_local)
        {
            if !self.lock_on_server(who, file, lock)? {
                assert!(done == 0 && self.server.state.in_grace());
                return Ok(false);
            }
        }
        self.peers[&who].give_back(delegation, file).unwrap();
        self.stateids(who, file).delegation = None;
        let held = self.holding(who, file);
        (held.delegation, held.are_locks_local) = (None, false);
        Ok(true)
    }

    pub fn return_recalled(&mut self) -> Checked {
        for ((who, file), ids) in self.stateids.clone() {
            let recalled = self.server.state.delegations().recalled(file);
            let is_recalled = recalled
                .iter()
                .any(|it| Some(it.stateid()) == ids.delegation);
            if is_recalled && self.beliefs[who].lost.iter().all(|it| it.0 != file) {
                self.give_back(who, file)?;
            }
        }
        Ok(())
    }
}
