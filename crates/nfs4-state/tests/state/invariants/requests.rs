//! The operations on files. A client sends them with whatever stateids it has been given.

use super::clients::{Kind, Known};
use super::step::{DIRECTORY, Manner, OWNERS, Request};
use super::turns::{InFlight, Order, Turn};
use super::{Args, World};
use crate::fixture::*;

impl World<'_> {
    pub(super) fn request(&mut self, verb: Request, args: Args) -> Result<()> {
        let (server, background, id) = (self.server, self.background, self.connect(args)?);
        let (state, client) = (&server.state, &self.clients[args.who]);
        let [open, lock, delegation] = [Kind::Open, Kind::Lock, Kind::Delegation]
            .map(|kind| client.pick(kind, args).ok_or(Error::BadStateId));
        let any = [open, lock, delegation][args.pick / 2 % 3];
        let owner = |name: usize| LockOwner {
            client: id,
            name: OWNERS[name].as_bytes().into(),
        };
        match verb {
            Request::Open => self.open(args, delegation.ok()),
            Request::Downgrade => self.advance(args, open?, |asker, it| {
                background.wait(state.open_downgrade(asker, it.stateid, it.file, args.share))?
            }),
            Request::Close => {
                let Known { stateid, file, .. } = open?;
                let closed = self.in_turn(args, Order::Stateid(open?), |turn| {
                    background.wait(state.close(turn.requester(args), stateid, file))?
                });
                match closed {
                    Ok(_) => (self.clients[args.who].stateids).retain(|it| it.stateid != stateid),
                    Err(Error::StaleStateId) => state.note_stale_release(stateid, file, None),
                    Err(_) => {}
                }
                closed.map(drop)
            }
            Request::Lock => self.lock(args, lock.ok().filter(|_| args.flag(0)).map_or(open, Ok)?),
            Request::Unlock => {
                let Known { stateid, file, .. } = lock?;
                let unlocked = self.advance(args, lock?, |asker, _| {
                    state.unlock(asker, stateid, file, args.range)
                });
                if unlocked == Err(Error::StaleStateId) {
                    state.note_stale_release(stateid, file, Some(args.range));
                }
                unlocked
            }
            Request::TestLock => self.in_turn(args, Order::None, |turn| {
                let (asker, owner) = (turn.requester(args), owner(args.owner));
                (state.test_lock(asker, &owner, args.file, args.range, args.kind)).map(drop)
            }),
            Request::Free => self.in_turn(args, Order::None, |turn| match turn.slot() {
                Some(slot) => {
                    state.free_stateid(slot, any?.stateid)?;
                    assert!(state.test_stateid(slot, any?.stateid).is_err());
                    Ok(())
                }
                None => background
                    .wait(state.release_lock_owner(turn.requester(args), &owner(args.owner)))?,
            }),
            Request::Io => {
                let special = args.choose([StateId::ANONYMOUS, StateId::BYPASS]);
                let known = any.ok().filter(|_| args.flag(0) || args.flag(1));
                let (stateid, file) =
                    known.map_or((special, args.file), |it| (it.stateid, it.file));
                let io = [Modes::READ, Modes::WRITE][usize::from(args.flag(2))];
                self.in_turn(args, Order::None, |turn| {
                    let permit = state.check_io(turn.requester(args), stateid, file, io)?;
                    assert_eq!(permit.file().map(FileRef::key), known.map(|it| it.file));
                    assert_eq!(permit.client_id().is_some(), known.is_some());
                    assert_eq!(permit.access_of(u32::MAX), Modes::NONE);
                    Ok(())
                })?;
                if args.flag(3) {
                    let permit = state.check_background_io(id, stateid, file, io, server.now())?;
                    self.permits.truncate(1);
                    self.permits.extend(permit);
                }
                Ok(())
            }
            Request::SetAttributes => self.in_turn(args, Order::None, |turn| {
                let (asker, stateid) = (turn.requester(args), any.ok().map(|it| it.stateid));
                let _permit = state.begin_attribute_change(asker, args.file, stateid)?;
                background.wait(state.prepare_to_take_rights(asker, args.file, |it| it == 0))?
            }),
            Request::Remove => self.in_turn(args, Order::None, |turn| {
                (state.begin_name_change(turn.requester(args), args.file)).map(drop)
            }),
            Request::Return => self.in_turn(args, Order::None, |turn| {
                let Known { stateid, file, .. } = delegation?;
                state.return_delegation(turn.requester(args), stateid, file)?;
                assert!(!state.delegations().is_outstanding(stateid));
                Ok(())
            }),
            Request::DelegateDirectory => {
                let stateid = self.in_turn(args, Order::None, |turn| {
                    let (slot, by) = (turn.slot().ok_or(Error::Inval)?, user_of(args));
                    let offer = state.offer_directory_delegation(slot, DIRECTORY, &3, by);
                    Ok((offer.or(Err(Error::Delay))?.grant(server.token.clone())).unwrap())
                })?;
                self.learn(args, stateid, DIRECTORY, Kind::Delegation);
                Ok(())
            }
            Request::ChangeDirectory => self.in_turn(args, Order::None, |turn| {
                (state.begin_attribute_change(turn.requester(args), DIRECTORY, None)).map(drop)
            }),
            Request::Complete => self.in_turn(args, Order::None, |turn| {
                background.wait(state.reclaim_complete(turn.slot().ok_or(Error::Inval)?))?
            }),
            Request::Renew => self.in_turn(args, Order::None, |turn| match turn.slot() {
                Some(slot) => {
                    match args.flag(0) {
                        true => slot.add_slots(),
                        false => slot.withdraw_added_slots(),
                    }
                    let (highest, target) = state.highest_slots(slot);
                    assert!(target <= highest);
                    Ok(())
                }
                None => state.renew(id, server.now()),
            }),
        }
    }

    fn learn(&mut self, args: Args, stateid: StateId, file: FileKey, kind: Kind) {
        self.clients[args.who].learn(Known {
            stateid,
            file,
            kind,
            owner: args.owner,
        });
    }

    /// Runs an operation that gives its stateid a new seqid.
    fn advance(
        &mut self,
        args: Args,
        known: Known,
        work: impl FnOnce(Requester<'_, Test>, Known) -> Result<StateId>,
    ) -> Result<()> {
        let order = Order::Stateid(known);
        let stateid = self.in_turn(args, order, |turn| work(turn.requester(args), known))?;
        assert_eq!(stateid.other, known.stateid.other);
        self.clients[args.who].learn(Known { stateid, ..known });
        Ok(())
    }

    /// In a grace period half of the requests reclaim, and otherwise one in eight.
    fn is_reclaim(&self, args: Args) -> bool {
        args.flag(5) && (self.server.state.in_grace() || (args.flag(6) && args.flag(7)))
    }

    fn open(&mut self, mut args: Args, delegation: Option<Known>) -> Result<()> {
        let claim = match delegation.filter(|it| args.pick % 8 == 7 && it.file != DIRECTORY) {
            _ if self.is_reclaim(args) => Claim::Reclaim,
            Some(it) => {
                args.file = it.file;
                Claim::Delegated(it.stateid)
            }
            None => Claim::New,
        };
        let turn = self.begin(args, Order::OpenOwner)?;
        let (reservation, error) = match self.reserve(&turn, args, claim) {
            Ok(reservation) => (Some(reservation), None),
            Err(error) => (None, Some(error)),
        };
        let request = InFlight {
            reservation,
            turn,
            args,
        };
        self.leave_or_finish(request, error.as_ref());
        error.map_or(Ok(()), Err)
    }

    fn reserve(&mut self, turn: &Turn, args: Args, claim: Claim) -> Result<Reservation<Test>> {
        let (server, state, background) = (self.server, &self.server.state, self.background);
        let Args { file, kind, .. } = args;
        let (asker, owner) = (turn.requester(args), OWNERS[args.owner].as_bytes());
        if args.flag(0) {
            state.expect_delegation(asker);
        }
        let mut pending = background.wait(state.admit_open(asker, owner, claim))??;
        assert_eq!(pending.client_owner().name, Self::name_of(args.who));
        if claim == Claim::New && args.pick % 8 == 6 {
            background.wait(state.prepare_to_create(&mut pending, args.share))??;
            if state.file(file).is_none() {
                state.note_created(&mut pending, file);
            }
        }
        let mut reservation = background.wait(server.reserve(&pending, file, args.share))??;
        reservation.permitted_to(user_of(args));
        reservation.keep(Some(server.token.clone()));
        if args.flag(1) {
            if args.flag(2) {
                let _ = background.wait(state.record_delegation(&pending, &reservation, kind));
            }
            let directory = args.flag(3).then_some(DIRECTORY);
            let offer = state.offer_delegation_in(directory, &pending, &reservation, kind, &1);
            if args.pick % 8 == 5 {
                state.recall(file, server.now());
            }
            if let Some(stateid) = offer.ok().and_then(|it| it.grant(server.token.clone())) {
                self.learn(args, stateid, file, Kind::Delegation);
            }
        }
        Ok(reservation)
    }

    /// Few clients leave out OPEN_CONFIRM.
    pub(super) fn opened(&mut self, opened: Opened, args: Args) {
        let (state, background) = (&self.server.state, self.background);
        self.learn(args, opened.stateid, args.file, Kind::Open);
        if opened.needs_confirm && args.pick % 8 != 4 {
            let known = *self.clients[args.who].stateids.last().unwrap();
            let manner = Manner::Plain;
            let _ = self.advance(Args { manner, ..args }, known, |asker, it| {
                background.wait(state.open_confirm(asker, it.stateid, it.file))?
            });
        }
    }

    fn lock(&mut self, mut args: Args, through: Known) -> Result<()> {
        let mut turn = self.begin(args, Order::Stateid(through))?;
        if through.kind == Kind::Lock {
            args.owner = through.owner;
        }
        let result = self.send_lock(&mut turn, args, through);
        let request = InFlight {
            reservation: None,
            turn,
            args,
        };
        self.leave_or_finish(request, result.as_ref().err());
        self.learn(args, result?, through.file, Kind::Lock);
        Ok(())
    }

    fn send_lock(&self, turn: &mut Turn, args: Args, through: Known) -> Result<StateId> {
        let (state, client) = (&self.server.state, &self.clients[args.who]);
        let (open, owner) = (through.stateid, OWNERS[args.owner].as_bytes());
        let mut locker = Locker::Existing(through.stateid);
        if through.kind != Kind::Lock {
            locker = Locker::New { open, owner };
            if let Turn::Seqid(guard, _, joined) = turn {
                let index = OWNERS.len() + args.owner;
                let owner = LockOwner {
                    client: client.id.unwrap(),
                    name: owner.into(),
                };
                let joining = state.join_lock_owner(guard, &owner, client.sequences[index] + 1);
                self.background.wait(joining)??;
                *joined = Some(index);
            }
        }
        let request = LockRequest {
            file: through.file,
            range: args.range,
            kind: args.kind,
            reclaim: self.is_reclaim(args),
            blocking: args.flag(1).then_some(&through.file.inode),
        };
        match (self.background).wait(state.lock(turn.requester(args), locker, &request))?? {
            Locked::Granted(stateid) => Ok(stateid),
            Locked::Denied(_) => Err(Error::Denied),
        }
    }
}

/// Each client has one user, who has its number.
fn user_of(args: Args) -> OpenedBy {
    opened_by(args.who as u32)
}
