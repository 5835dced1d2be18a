//! The value of one file's change attribute where timestamps are coarse. It does no I/O.
//!
//! Two changes within one tick leave the same timestamps. So a value that is handed out within the
//! tick is *provisional*: the next reading replaces it, unless [`Monitors`] show that no local
//! program has changed the file meanwhile.
//!
//! Where ctime is reliable, the value is ctime plus an offset that is smaller than any tick:
//!
//! | Offset | When |
//! |---|---|
//! | Up to half of [`SETTLED`] | Provisional. It grows with time, so that a restart cannot take it back |
//! | From [`SETTLED_IN_THIS_RUN`] | The tick is over |
//! | [`SETTLED`] | What was handed out is forgotten, and was less than this |
//!
//! Elsewhere ctime can stand still or go back, and the value is the time at which the server first
//! saw the file's present attributes.

use crate::sys::{self, CtimeKind, LONGEST_TICK, MILLISECOND, SECOND, Timestamp};
use rustix::fs::Statx;
use std::hash::{Hash, Hasher};
use std::sync::Weak;

/// Half of the kernel's shortest tick.
pub(crate) const SETTLED: u64 = MILLISECOND / 2;
/// Leaves room for writes that end after the tick in which they stamped the file.
const SETTLED_IN_THIS_RUN: u64 = SETTLED / 4 * 3;
/// A local change is reported when it ends, which can be this long after its tick.
const EVENT_DELAY: u64 = 100 * MILLISECOND;
/// How long `change_info4` may carry on from a provisional value that has no monitor. Clients cache a
/// directory's attributes for that long anyway.
const LONGEST_CHAIN: u64 = 30 * SECOND;

/// The means of showing that no local program changed the file between two readings.
#[derive(Clone, Default)]
pub(crate) struct Monitors {
    /// How many local events the file's fanotify mark has had.
    pub(crate) events: Option<u64>,
    /// An unbroken lease. It keeps the value still for a delegation's holder, which would otherwise be
    /// taken to have written.
    pub(crate) lease: Option<Weak<dyn std::any::Any + Send + Sync>>,
}

impl Monitors {
    fn is_absent(&self) -> bool {
        self.events.is_none() && self.lease.is_none()
    }

    fn saw_no_change_since(&self, earlier: &Self) -> bool {
        let leases = self.lease.as_ref().zip(earlier.lease.as_ref());
        (self.events.is_some() && self.events == earlier.events)
            || leases.is_some_and(|(now, then)| now.ptr_eq(then))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Attribute,
    /// Unless `before` is the value that a client has, the client drops its cache of the directory. So
    /// a provisional value is replaced only if a monitor saw a change, and otherwise by the next
    /// GETATTR.
    ChangeInfo,
}

/// One reading of a file's attributes.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    kind: CtimeKind,
    ctime: u64,
    /// A hash of the attributes that a change can alter.
    fingerprint: u64,
    /// Once the file clock has passed this, any change gives other timestamps.
    tick_end: u64,
    /// The file clock before the reading.
    clock: u64,
    now: u64,
}

impl Sample {
    pub(crate) fn new(kind: CtimeKind, status: &Statx, clock: u64, now: u64) -> Self {
        let [ctime, mtime] = [status.stx_ctime, status.stx_mtime].map(Timestamp::of);
        let times = [ctime, mtime].map(Timestamp::as_nanoseconds);
        let mut hasher = siphasher::sip::SipHasher13::new();
        (times, status.stx_size, status.stx_nlink).hash(&mut hasher);
        (status.stx_mode, status.stx_uid, status.stx_gid).hash(&mut hasher);
        let tick_end = |time: Timestamp| {
            // Linux does not tell how a file system rounds times, so the rounding is inferred from the
            // time.
            let rounding = match (u64::from(time.nanoseconds), kind) {
                (0, CtimeKind::Unreliable) => LONGEST_TICK,
                (0, _) => SECOND,
                (fraction, _) if fraction % (10 * MILLISECOND) == 0 => 10 * MILLISECOND,
                _ => 0,
            };
            // The next change will not repeat a time that lies in the future.
            match time.as_nanoseconds() {
                stamp if stamp > now + LONGEST_TICK => 0,
                stamp => stamp + rounding + SETTLED,
            }
        };
        Self {
            kind,
            ctime: sys::ctime(status),
            fingerprint: hasher.finish(),
            tick_end: match kind {
                CtimeKind::Unreliable => tick_end(ctime).max(tick_end(mtime)),
                _ => tick_end(ctime),
            },
            clock,
            now,
        }
    }

    pub(crate) fn is_within_tick(&self) -> bool {
        self.clock <= self.tick_end
    }
}

#[derive(Clone)]
struct Provisional {
    since: u64,
    tick_end: u64,
    monitors: Monitors,
}

#[derive(Clone, Default)]
pub(crate) struct ChangeState {
    /// Zero until the first reading.
    value: u64,
    fingerprint: u64,
    has_own_change: bool,
    provisional: Option<Provisional>,
    /// Values that were handed out for a ctime up to this time may have been forgotten.
    forgotten_until: u64,
    /// Whether a new state would give the same value.
    follows_from_ctime: bool,
}

impl ChangeState {
    pub(crate) fn new(forgotten_until: u64) -> Self {
        Self {
            forgotten_until,
            ..Self::default()
        }
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.provisional.is_some()
    }

    pub(super) fn is_worth_remembering(&self) -> bool {
        self.value != 0
            && (!self.follows_from_ctime || self.has_own_change || self.is_provisional())
    }

    pub(crate) fn note_own_change(&mut self) {
        self.has_own_change = true;
    }

    /// Makes the next GETATTR give another value, whatever the monitors show.
    pub(crate) fn invalidate(&mut self, now: u64) {
        let provisional = self.provisional.get_or_insert(Provisional {
            since: now,
            tick_end: 0,
            monitors: Monitors::default(),
        });
        provisional.monitors = Monitors::default();
    }

    /// Takes the monitors' last reading. The value stays if they saw no change until after the tick.
    pub(crate) fn end_monitoring(&mut self, last: &Monitors, clock: u64) {
        self.provisional.take_if(|it| {
            last.saw_no_change_since(&std::mem::take(&mut it.monitors)) && clock > it.tick_end
        });
    }

    /// The value to hand out. `monitors` is from after the sample was taken.
    pub(crate) fn read(&mut self, sample: Sample, monitors: Monitors, purpose: Purpose) -> u64 {
        let has_own_change = std::mem::take(&mut self.has_own_change);
        let has_changed = has_own_change || sample.fingerprint != self.fingerprint;
        let earlier = self.provisional.take();
        let awaits_events = earlier.is_some()
            && monitors.events.is_some()
            && sample.clock <= sample.tick_end + EVENT_DELAY;
        let in_doubt = earlier.filter(|it| !monitors.saw_no_change_since(&it.monitors));
        // A client takes `after` for the result of its own change alone, so the value must stay
        // provisional.
        let is_postponed = |it: &&Provisional| {
            let is_recent = sample.now.saturating_sub(it.since) < LONGEST_CHAIN;
            purpose == Purpose::ChangeInfo
                && (has_own_change || (!has_changed && it.monitors.is_absent() && is_recent))
        };
        let postponed_since = in_doubt.as_ref().filter(is_postponed).map(|it| it.since);
        let must_move = has_changed || (in_doubt.is_some() && postponed_since.is_none());

        let is_provisional =
            postponed_since.is_some() || sample.is_within_tick() || (awaits_events && !must_move);
        self.provisional = is_provisional.then(|| Provisional {
            since: postponed_since.unwrap_or(sample.now),
            tick_end: sample.tick_end,
            monitors: postponed_since.map_or(monitors, |_| Monitors::default()),
        });
        if must_move {
            self.advance(sample);
        }
        self.value
    }

    fn advance(&mut self, sample: Sample) {
        let Sample { ctime, now, .. } = sample;
        let least = match sample.kind {
            CtimeKind::Unreliable => now,
            _ if self.is_provisional() => {
                let elapsed = now.saturating_sub(ctime).min(LONGEST_TICK);
                ctime.wrapping_add(elapsed * (SETTLED / 2) / LONGEST_TICK)
            }
            _ if ctime > self.forgotten_until => ctime.wrapping_add(SETTLED_IN_THIS_RUN),
            _ => ctime.wrapping_add(SETTLED),
        };
        self.value = least.max(self.value.wrapping_add(1));
        self.fingerprint = sample.fingerprint;
        self.follows_from_ctime =
            sample.kind != CtimeKind::Unreliable && !self.is_provisional() && self.value == least;
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Attribute, ChangeInfo};
    use super::*;

    const CTIME: u64 = 1000 * SECOND;
    const LATER: u64 = 5 * SECOND;

    fn after(elapsed: u64) -> Sample {
        Sample {
            kind: CtimeKind::Coarse,
            ctime: CTIME,
            fingerprint: 1,
            tick_end: CTIME + SECOND,
            clock: CTIME + elapsed,
            now: CTIME + elapsed,
        }
    }

    const NONE: Monitors = Monitors {
        events: None,
        lease: None,
    };

    fn fanotify(events: u64) -> Monitors {
        let events = Some(events);
        Monitors { events, ..NONE }
    }

    #[test]
    fn without_a_monitor_only_a_value_from_after_the_tick_stays() {
        let mut state = ChangeState::default();
        let values = [0, 0, LATER, LATER].map(|at| state.read(after(at), NONE, Attribute));
        assert!(values[0] < values[1] && values[1] < values[2]);
        assert_eq!(values[2], values[3]);
        assert!(!state.is_worth_remembering());
    }

    #[test]
    fn a_monitor_lets_a_value_stay_unless_it_has_seen_a_local_change() {
        for (events, purpose) in [(0, Attribute), (1, Attribute), (1, ChangeInfo)] {
            let mut state = ChangeState::default();
            let first = state.read(after(0), fanotify(0), Attribute);
            let second = state.read(after(LATER), fanotify(events), purpose);
            assert_eq!(second == first, events == 0);
            assert_eq!(state.read(after(LATER), NONE, Attribute), second);
        }
    }

    #[test]
    fn change_info_keeps_its_chain_and_leaves_the_doubt_to_getattr() {
        let mut state = ChangeState::default();
        let first = state.read(after(0), NONE, Attribute);
        assert_eq!(state.read(after(LATER), NONE, ChangeInfo), first);
        state.note_own_change();
        let second = state.read(after(LATER), NONE, ChangeInfo);
        assert!(second > first);
        assert!(state.clone().read(after(LATER), NONE, Attribute) > second);
        assert!(state.read(after(LONGEST_CHAIN), NONE, ChangeInfo) > second);
    }

    #[test]
    fn a_restart_takes_no_value_back() {
        let mut last = 0;
        for elapsed in [MILLISECOND, 2 * MILLISECOND, LATER] {
            let mut state = ChangeState::new(if last == 0 { 0 } else { CTIME + elapsed });
            for _ in 0..3 {
                let value = state.read(after(elapsed), NONE, Attribute);
                assert!(value >= last);
                last = value;
            }
        }
        let mut state = ChangeState::default();
        state.read(after(LATER), NONE, Attribute);
        state.note_own_change();
        let late_write = state.read(after(LATER), NONE, Attribute);
        assert!(ChangeState::new(CTIME).read(after(LATER), NONE, Attribute) > late_write);
    }
}
