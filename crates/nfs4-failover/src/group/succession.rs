//! What a member does next, given the roll.
//!
//! A server runs until its timeout after it *sent* the last read that showed it both seated and
//! enrolled. A standby that *receives* a read showing the holder not enrolled therefore knows that
//! the server ends within that timeout, unless the holder enrols again. Doing so rewrites the seat,
//! and a claim succeeds only if the seat is unchanged.

use std::time::{Duration, Instant};

use super::{Member, Roll};

/// A standby waits this fraction longer, for clocks that run apart and for the signal to arrive.
const MARGIN_DIVISOR: u32 = 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Enrol,
    Claim,
    Serve,
    /// Until the roll changes, or for at most this long.
    Wait(Duration),
}

#[derive(Default)]
pub(super) struct Succession {
    /// The seat's revision, and when its holder was first seen missing under it.
    missing: Option<(i64, Instant)>,
}

impl Succession {
    /// `now` is no earlier than the arrival of `roll`.
    pub(super) fn step(&mut self, me: &Member, roll: &Roll, now: Instant) -> Step {
        let left = self.time_until_free(roll, now);
        if !roll.members.contains(me) {
            Step::Enrol
        } else if roll.is_held_by(me) {
            Step::Serve
        } else if !left.is_zero() {
            Step::Wait(left)
        } else if roll.members.first() == Some(me) {
            Step::Claim
        } else {
            Step::Wait(Duration::MAX)
        }
    }

    fn time_until_free(&mut self, roll: &Roll, now: Instant) -> Duration {
        let missing = self.missing.take();
        let Some(seat) = &roll.seat else {
            return Duration::ZERO;
        };
        if roll.members.contains(&seat.member) {
            return Duration::MAX;
        }
        let missing = missing.filter(|(revision, _)| *revision == roll.seat_revision);
        let (_, since) = *self
            .missing
            .insert(missing.unwrap_or((roll.seat_revision, now)));
        (seat.timeout + seat.timeout / MARGIN_DIVISOR).saturating_sub(now - since)
    }
}

#[cfg(test)]
mod tests {
    use super::super::roll::Seat;
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(20);
    const WITH_MARGIN: Duration = Duration::from_secs(21);

    fn member(id: &str) -> Member {
        let (id, host) = (id.into(), "host".into());
        Member { id, host }
    }

    fn roll(members: &[&str], seat: Option<(&str, i64)>) -> Roll {
        Roll {
            members: members.iter().copied().map(member).collect(),
            seat: seat.map(|(id, _)| Seat {
                member: member(id),
                timeout: TIMEOUT,
            }),
            seat_revision: seat.map_or(0, |(_, revision)| revision),
            ..Roll::default()
        }
    }

    fn first_step(me: &str, roll: &Roll) -> Step {
        Succession::default().step(&member(me), roll, Instant::now())
    }

    #[test]
    fn only_the_oldest_member_claims_a_free_seat() {
        let free = roll(&["a", "b"], None);
        assert_eq!(first_step("a", &free), Step::Claim);
        assert_eq!(first_step("b", &free), Step::Wait(Duration::MAX));
        assert_eq!(first_step("c", &free), Step::Enrol);
    }

    #[test]
    fn a_holder_serves_only_while_it_is_enrolled() {
        assert_eq!(first_step("a", &roll(&["b"], Some(("a", 7)))), Step::Enrol);
        let back = roll(&["b", "a"], Some(("a", 8)));
        assert_eq!(first_step("a", &back), Step::Serve);
        assert_eq!(first_step("b", &back), Step::Wait(Duration::MAX));
    }

    #[test]
    fn a_standby_outwaits_the_timeout_of_a_missing_holder() {
        let (mut succession, me, start) = (Succession::default(), member("b"), Instant::now());
        let abandoned = roll(&["b"], Some(("a", 7)));
        let mut step_after = |time| succession.step(&me, &abandoned, start + time);
        assert_eq!(step_after(Duration::ZERO), Step::Wait(WITH_MARGIN));
        assert_eq!(step_after(TIMEOUT), Step::Wait(WITH_MARGIN - TIMEOUT));
        assert_eq!(step_after(WITH_MARGIN), Step::Claim);
    }

    #[test]
    fn the_wait_begins_again_if_the_holder_was_back_unseen() {
        let (mut succession, me, start) = (Succession::default(), member("b"), Instant::now());
        succession.step(&me, &roll(&["b"], Some(("a", 7))), start);
        let step = succession.step(&me, &roll(&["b"], Some(("a", 9))), start + WITH_MARGIN);
        assert_eq!(step, Step::Wait(WITH_MARGIN));
    }
}
