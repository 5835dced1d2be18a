//! One run of the server: its steps, and the checks of each answer.

use std::collections::{BTreeMap, BTreeSet};

use super::belief::{Belief, Holding, Request, State};
use super::step::{CLIENTS, Plan, Step};
use crate::fixture::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    /// A client that has kept the rules did not get this state back.
    ReclaimRefused,
    /// Something was granted that another client's state forbids, reclaimed or not.
    ConflictGranted,
    /// A client can reclaim state that another has had since.
    StaleRecord,
    /// After a planned stop, a request that conflicts with nothing got `Grace`.
    NeedlessGrace,
    /// A reclaim would be subject to permissions that have been taken away.
    RightsForgotten,
}

pub type Checked<T = ()> = std::result::Result<T, (Violation, String)>;

pub fn require(holds: bool, violation: Violation, about: impl std::fmt::Debug) -> Checked {
    (holds.then_some(())).ok_or_else(|| (violation, format!("{about:?}")))
}

#[derive(Clone, Copy, Default)]
pub struct Stateids {
    pub delegation: Option<StateId>,
    pub open: Option<StateId>,
    pub lock: Option<StateId>,
}

pub struct Run<'a> {
    pub server: &'a Server,
    pub beliefs: &'a mut [Belief; CLIENTS.len()],
    /// A planned stop has listed the state of every client on record.
    pub is_exact: bool,
    pub seen: &'a mut Outcomes,
    pub peers: BTreeMap<usize, Peer<'a>>,
    pub stateids: BTreeMap<(usize, FileKey), Stateids>,
    /// Those of the last run.
    pub old_stateids: BTreeMap<(usize, FileKey), Stateids>,
    /// Each client's delegation of the directory.
    pub directories: BTreeMap<usize, StateId>,
    /// The clients that have ended their reclaims.
    pub finished: BTreeSet<usize>,
    pub seconds: u64,
}

impl<'a> Run<'a> {
    pub fn follow(&mut self, plan: &Plan) -> Checked {
        self.server.set_storage(plan.storage);
        for (belief, (name, _)) in self.beliefs.iter_mut().zip(CLIENTS) {
            belief.lose_everything();
            if self.server.is_on_record(name) {
                require(!belief.is_contradicted, Violation::StaleRecord, name)?;
                belief.has_forfeited = false;
            }
        }
        for &step in &plan.steps {
            match step {
                Step::Act(who, ..) if plan.is_away[who] => {}
                Step::Act(who, file, action, pieces) => {
                    if !self.release_unaware(who, file, action) && self.recover(who, pieces)? {
                        self.act(who, file, action)?;
                    }
                }
                Step::Pause(seconds) => self.pause(seconds)?,
                Step::Store(most) => _ = self.server.store(most),
                Step::Fail(made) => self.server.fail_changes(made),
                Step::EvictAwaited(who) => self.evict(who),
                Step::Unexport(who) => self.unexport(who),
            }
            self.server.settle();
        }
        Ok(())
    }

    fn pause(&mut self, seconds: u64) -> Checked {
        let completes_lease = self.seconds < LEASE && self.seconds + seconds >= LEASE;
        if completes_lease {
            self.finish_delegated_files()?;
        }
        if seconds > 2 || completes_lease {
            self.return_recalled()?;
            self.return_recalled_directories();
        }
        for peer in self.peers.values() {
            assert_eq!(peer.renew(), Ok(0));
        }
        self.server.pass(seconds);
        self.seconds += seconds;
        for (who, belief) in self.beliefs.iter_mut().enumerate() {
            if self.seconds < LEASE || self.finished.contains(&who) {
                continue;
            }
            match self.peers.get(&who) {
                // The server cannot tell that a 4.0 client has not finished, so this must.
                Some(peer) if peer.v41.is_none() && !belief.has_forfeited => {
                    belief.give_up_the_rest()
                }
                _ => belief.has_forfeited = true,
            }
        }
        Ok(())
    }

    fn evict(&mut self, who: usize) {
        let (server, (name, minor)) = (self.server, CLIENTS[who]);
        let (clients, sessions) = (server.state.clients(), matches!(minor, Minor::V41));
        match server.run(clients.evict_awaited(name.as_bytes(), sessions, server.now())) {
            Ok(()) => self.seen.note("evicted"),
            Err(error) => return assert_eq!(error, Error::StaleClientId),
        }
        self.forfeit(who);
    }

    /// The exports shut a client out while it has state that excludes others. It does not hear of
    /// that, and so would reclaim all of it if it were still on record.
    fn unexport(&mut self, who: usize) {
        let is_exclusive = |held: &Holding| {
            let mut on_server = held.states().filter(|&it| !held.is_local(it));
            on_server.any(|it| !matches!(it, State::Open(share) if share.deny == Modes::NONE))
        };
        if !self.finished.contains(&who) || !self.beliefs[who].files.values().any(is_exclusive) {
            return;
        }
        let allowed = |_: &FileRef<Test>, by: &OpenedBy| match by.user == who as u32 {
            true => Modes::NONE,
            false => Modes::BOTH,
        };
        let server = self.server;
        server.run(server.state.clients().revoke_unless(allowed, server.now()));
        self.seen.note("shut a client out");
        self.forfeit(who);
        self.old_stateids.retain(|key, _| key.0 != who);
        self.beliefs[who].boots += 1;
    }

    fn forfeit(&mut self, who: usize) {
        self.peers.remove(&who);
        self.finished.remove(&who);
        self.directories.remove(&who);
        self.stateids.retain(|key, _| key.0 != who);
        self.beliefs[who].lose_everything();
        self.beliefs[who].has_forfeited = true;
    }

    /// Checks the answer to a request other than a reclaim, and gives its result if it passed.
    pub fn judge<T>(
        &mut self,
        who: usize,
        file: FileKey,
        request: Request,
        answer: Result<T>,
    ) -> Checked<Option<T>> {
        match answer {
            Ok(_) => self.check_grant(who, file, request)?,
            Err(Error::Grace) => self.check_grace(who, file, request)?,
            Err(Error::Delay | Error::Denied | Error::Locked | Error::ShareDenied) => {}
            Err(error) => panic!("{error:?} for {request:?}"),
        }
        Ok(answer.ok())
    }

    fn check_grant(&mut self, who: usize, file: FileKey, request: Request) -> Checked {
        for (other, belief) in (self.beliefs.iter_mut().enumerate()).filter(|it| it.0 != who) {
            // A client caches nothing under a delegation that it knows it has lost.
            let is_stale = (belief.files.get(&file)).is_some_and(|it| it.is_delegation_stale);
            let is_back = self.peers.contains_key(&other);
            let is_waived = |state| match (state, request) {
                (State::Delegation(_), Request::Remove) => is_stale,
                (State::Delegation(_), Request::TakeRights) => is_stale && is_back,
                _ => false,
            };
            let mut held = belief
                .files
                .get(&file)
                .into_iter()
                .flat_map(Holding::states);
            let forbidding = match request {
                Request::For(state) => held.find(|it| it.excludes(state)),
                _ => (belief.lost_in(file)).find(|&it| it.holds_up(request) && !is_waived(it)),
            };
            let about = (who, file, request, other, forbidding);
            require(
                forbidding.is_none() || belief.has_forfeited,
                Violation::ConflictGranted,
                about,
            )?;
            belief.is_contradicted |= forbidding.is_some();
        }
        if self
            .beliefs
            .iter()
            .any(|it| !it.has_forfeited && !it.lost.is_empty())
        {
            self.note_in_grace("granted", request);
        }
        Ok(())
    }

    fn check_grace(&mut self, who: usize, file: FileKey, request: Request) -> Checked {
        self.note_in_grace("held up", request);
        // At the end of the period, all claims stand until the last record is gone.
        let is_ending = self.seconds >= LEASE && self.server.state.in_grace();
        let awaited = self.beliefs.iter().filter(|it| !it.has_forfeited);
        let is_needed = awaited
            .flat_map(|it| it.lost_in(file))
            .any(|it| it.holds_up(request));
        require(
            !self.is_exact || is_ending || is_needed,
            Violation::NeedlessGrace,
            (who, file, request),
        )
    }

    pub fn holding(&mut self, who: usize, file: FileKey) -> &mut Holding {
        self.beliefs[who].files.entry(file).or_default()
    }

    pub fn stateids(&mut self, who: usize, file: FileKey) -> &mut Stateids {
        self.stateids.entry((who, file)).or_default()
    }

    /// Notes a request by the name of its kind.
    pub fn note_in_grace(&mut self, outcome: &str, request: Request) {
        let name = match request {
            Request::For(State::Delegation(_)) => "Delegation",
            Request::For(State::Open(_)) => "Open",
            Request::For(State::Lock(..)) => "Lock",
            Request::TestLock(..) => "TestLock",
            Request::Remove => "Remove",
            Request::TakeRights => "TakeRights",
        };
        let cause = if self.is_exact { "stop" } else { "crash" };
        self.seen
            .note(format_args!("{outcome} {name} after a {cause}"));
    }
}
