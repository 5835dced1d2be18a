//! A request's place in its client's order: taking it, keeping it, and giving it up.

use super::clients::{Kind, Known};
use super::step::{Manner, OWNERS};
use super::{Args, World};
use crate::fixture::*;

const MOST_IN_FLIGHT: usize = 3;

pub enum Turn {
    Slot(Slot<Test>),
    /// With the numbers of the owners whose seqids it uses.
    Seqid(SeqidGuard<Test>, usize, Option<usize>),
    /// For a 4.0 operation that has no seqid.
    Unsequenced(Time),
}

/// What orders a request in 4.0.
#[derive(Clone, Copy)]
pub enum Order {
    OpenOwner,
    Stateid(Known),
    None,
}

pub struct InFlight {
    /// Declared first, so that it ends before its request.
    pub reservation: Option<Reservation<Test>>,
    pub turn: Turn,
    pub args: Args,
}

impl Turn {
    pub fn requester(&self, args: Args) -> Requester<'_, Test> {
        let requester = match self {
            Self::Slot(slot) => Requester::from(slot),
            Self::Seqid(guard, ..) => Requester::from(guard),
            Self::Unsequenced(now) => Requester::unsequenced(*now),
        };
        match args.manner {
            Manner::Nonblocking => requester.nonblocking(),
            _ => requester,
        }
    }

    pub fn slot(&self) -> Option<&Slot<Test>> {
        match self {
            Self::Slot(slot) => Some(slot),
            _ => None,
        }
    }
}

impl World<'_> {
    /// A retry that is answered from the cache gives `SeqFalseRetry` too.
    pub(super) fn begin(&mut self, args: Args, order: Order) -> Result<Turn> {
        let id = self.connect(args)?;
        let (state, now) = (&self.server.state, self.server.now());
        let client = &mut self.clients[args.who];
        let number = |last: u32| match args.manner {
            Manner::Repeated => last,
            Manner::OutOfOrder => last + 2,
            _ => last + 1,
        };
        if let Some(session) = client.session {
            let slot = args.owner + 2 * usize::from(args.manner == Manner::LeftInFlight);
            let request = Sequence {
                session,
                sequence: number(client.sequences[slot]),
                slot: slot as u32,
                highest_slot: slot as u32,
                cache_this: args.manner != Manner::Uncached,
                connection: CONNECTION,
                request_size: 200,
                operations: 3,
                digest: args.flag(6).into(),
            };
            let Sequenced::New(taken) = state.sequence(request, now)? else {
                assert!(args.manner == Manner::Repeated, "taken for a retry");
                return Err(Error::SeqFalseRetry);
            };
            client.sequences[slot] = request.sequence;
            return Ok(Turn::Slot(taken));
        }
        let owner = match order {
            Order::None => return Ok(Turn::Unsequenced(now)),
            Order::OpenOwner => args.owner,
            Order::Stateid(it) => it.owner + OWNERS.len() * usize::from(it.kind == Kind::Lock),
        };
        let (seqid, background) = (number(client.sequences[owner]), self.background);
        let begun = match order {
            Order::Stateid(it) => background.wait(state.begin_stateid(it.stateid, seqid, now)),
            _ => background.wait(state.begin_open(id, OWNERS[owner].as_bytes(), seqid, now)),
        };
        match begun?? {
            SeqidOutcome::New(guard) => {
                client.sequences[owner] = seqid.saturating_sub(1);
                Ok(Turn::Seqid(guard, owner, None))
            }
            SeqidOutcome::Replay(_) => Err(Error::SeqFalseRetry),
        }
    }

    /// Runs `work` in its turn.
    pub(super) fn in_turn<T>(
        &mut self,
        args: Args,
        order: Order,
        work: impl FnOnce(&Turn) -> Result<T>,
    ) -> Result<T> {
        let turn = self.begin(args, order)?;
        let result = work(&turn);
        let reservation = None;
        let request = InFlight {
            reservation,
            turn,
            args,
        };
        self.leave_or_finish(request, result.as_ref().err());
        result
    }

    pub(super) fn leave_or_finish(&mut self, request: InFlight, error: Option<&Error>) {
        if request.args.manner == Manner::LeftInFlight
            && error.is_none()
            && self.in_flight.len() < MOST_IN_FLIGHT
        {
            self.in_flight.push(request);
        } else {
            self.finish(request, error);
        }
    }

    pub(super) fn finish(&mut self, request: InFlight, error: Option<&Error>) {
        let args = request.args;
        if args.manner == Manner::Dropped || error == Some(&super::GAVE_UP) {
            return;
        }
        let opened = request.reservation.map(Reservation::commit);
        match request.turn {
            Turn::Slot(slot) => slot.finish((args.manner != Manner::Uncached).then_some("reply")),
            Turn::Seqid(guard, owner, lock_owner) => {
                if args.manner == Manner::Uncached {
                    guard.finish_without_reply();
                } else if !guard.finish(error.map_or(0, |it| it.code()), "reply") {
                    return;
                }
                for owner in lock_owner.into_iter().chain([owner]) {
                    self.clients[args.who].sequences[owner] += 1;
                }
            }
            Turn::Unsequenced(_) => {}
        }
        if let Some(opened) = opened {
            self.opened(opened, args);
        }
    }
}
