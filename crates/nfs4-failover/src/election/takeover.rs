//! The rule for a member's next step, given the membership. It does no I/O.
//!
//! A server runs until one timeout after its supervisor *sent* the last read that showed it as
//! leader and registered, or its last rewrite of the leader key. So a standby that *receives* a read
//! showing the leader unregistered knows that the server ends within one timeout, unless that key
//! is rewritten. Registering rewrites it, and a claim succeeds only if it is unchanged.

use std::time::{Duration, Instant};

use super::{Member, Membership};

/// A standby waits this fraction longer, to allow for clock drift and for SIGKILL to arrive.
const MARGIN_DIVISOR: u32 = 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Register,
    Claim,
    Serve,
    /// Until the membership changes, or for at most this long.
    Wait(Duration),
}

#[derive(Default)]
pub(super) struct Takeover {
    /// The leader key's revision, and when that leader was first seen unregistered.
    missing: Option<(i64, Instant)>,
}

impl Takeover {
    /// `now` is no earlier than the arrival of `membership`.
    pub(super) fn step(&mut self, me: &Member, membership: &Membership, now: Instant) -> Step {
        let left = self.time_until_claimable(membership, now);
        if !membership.members.contains(me) {
            Step::Register
        } else if membership.is_leader(me) {
            Step::Serve
        } else if !left.is_zero() {
            Step::Wait(left)
        } else if membership.members.first() == Some(me) {
            Step::Claim
        } else {
            Step::Wait(Duration::MAX)
        }
    }

    fn time_until_claimable(&mut self, membership: &Membership, now: Instant) -> Duration {
        let missing = self.missing.take();
        let Some(leader) = &membership.leader else {
            return Duration::ZERO;
        };
        if membership.members.contains(&leader.member) {
            return Duration::MAX;
        }
        let missing = missing.filter(|(revision, _)| *revision == membership.leader_revision);
        let since = missing.map_or(now, |(_, since)| since);
        self.missing = Some((membership.leader_revision, since));
        (leader.timeout + leader.timeout / MARGIN_DIVISOR).saturating_sub(now - since)
    }
}

#[cfg(test)]
mod tests {
    use super::super::membership::Leader;
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(20);
    const WITH_MARGIN: Duration = Duration::from_secs(21);

    fn member(id: &str) -> Member {
        let (id, host) = (id.into(), "host".into());
        Member { id, host }
    }

    fn membership(members: &[&str], leader: Option<(&str, i64)>) -> Membership {
        Membership {
            members: members.iter().copied().map(member).collect(),
            leader: leader.map(|(id, _)| Leader {
                member: member(id),
                timeout: TIMEOUT,
            }),
            leader_revision: leader.map_or(0, |(_, revision)| revision),
            ..Membership::default()
        }
    }

    fn first_step(me: &str, membership: &Membership) -> Step {
        Takeover::default().step(&member(me), membership, Instant::now())
    }

    #[test]
    fn only_the_oldest_member_claims_a_free_leader_key() {
        let free = membership(&["a", "b"], None);
        assert_eq!(first_step("a", &free), Step::Claim);
        assert_eq!(first_step("b", &free), Step::Wait(Duration::MAX));
        assert_eq!(first_step("c", &free), Step::Register);
    }

    #[test]
    fn a_leader_serves_only_while_it_is_registered() {
        let lapsed = membership(&["b"], Some(("a", 7)));
        assert_eq!(first_step("a", &lapsed), Step::Register);
        let back = membership(&["b", "a"], Some(("a", 8)));
        assert_eq!(first_step("a", &back), Step::Serve);
        assert_eq!(first_step("b", &back), Step::Wait(Duration::MAX));
    }

    #[test]
    fn a_standby_waits_out_the_timeout_of_a_missing_leader() {
        let (mut takeover, me, start) = (Takeover::default(), member("b"), Instant::now());
        let abandoned = membership(&["b"], Some(("a", 7)));
        let mut step_after = |time| takeover.step(&me, &abandoned, start + time);
        assert_eq!(step_after(Duration::ZERO), Step::Wait(WITH_MARGIN));
        assert_eq!(step_after(TIMEOUT), Step::Wait(WITH_MARGIN - TIMEOUT));
        assert_eq!(step_after(WITH_MARGIN), Step::Claim);
    }

    #[test]
    fn the_wait_restarts_if_the_leader_registered_in_between() {
        let (mut takeover, me, start) = (Takeover::default(), member("b"), Instant::now());
        takeover.step(&me, &membership(&["b"], Some(("a", 7))), start);
        let rewritten = membership(&["b"], Some(("a", 9)));
        let step = takeover.step(&me, &rewritten, start + WITH_MARGIN);
        assert_eq!(step, Step::Wait(WITH_MARGIN));
    }
}
