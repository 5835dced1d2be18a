//! What happens in each run of the server, and how the run ends.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::fixture::*;

pub const CLIENTS: [(&str, Minor); 4] = [
    ("a", Minor::V40),
    ("b", Minor::V40),
    ("c", Minor::V41),
    ("d", Minor::V41),
];
/// Locks fall within this many bytes.
pub const BYTES: usize = 4;

#[derive(Clone, Debug)]
pub struct Plan {
    pub storage: Storage,
    /// The clients that send nothing in this run.
    pub is_away: [bool; CLIENTS.len()],
    pub steps: Vec<Step>,
    pub end: End,
}

/// Each number says how many of the waiting changes storage still makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Stop,
    /// The record of the stop is stored, though changes of the client records are lost.
    HastyStop(usize),
    CrashWhileStopping(usize),
    Crash(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// A client that has state to reclaim does that instead, so many pieces at a time.
    Act(usize, FileKey, Action, usize),
    Pause(u64),
    Store(usize),
    /// Storage reports failures, after it has made so many of the changes.
    Fail(usize),
    EvictAwaited(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Open(Share),
    /// Either waits for the record, or goes without the delegation.
    Delegate {
        kind: LockKind,
        waits: bool,
    },
    Lock(Range, LockKind),
    Unlock(Range),
    Close,
    Return,
    TestLock(Range, LockKind),
    Io(Modes),
    Remove,
    TakeRights,
}

fn actions() -> impl Strategy<Value = Action> {
    let kinds = || select(vec![LockKind::Read, LockKind::Write]);
    let ranges = || (0..BYTES as u64, 0..BYTES as u64).prop_map(|(a, b)| bytes(a, b));
    let denying = vec![DENY_WRITE, Share::new(Modes::WRITE, Modes::READ), EXCLUSIVE];
    prop_oneof![
        6 => select(vec![READ, WRITE, BOTH]).prop_map(Action::Open),
        1 => select(denying).prop_map(Action::Open),
        8 => (kinds(), any::<bool>()).prop_map(|(kind, waits)| Action::Delegate { kind, waits }),
        12 => (ranges(), kinds()).prop_map(|(range, kind)| Action::Lock(range, kind)),
        2 => ranges().prop_map(Action::Unlock),
        6 => Just(Action::Close),
        1 => Just(Action::Return),
        2 => (ranges(), kinds()).prop_map(|(range, kind)| Action::TestLock(range, kind)),
        3 => select(vec![Modes::READ, Modes::WRITE]).prop_map(Action::Io),
        1 => Just(Action::Remove),
        2 => Just(Action::TakeRights),
    ]
}

fn steps() -> impl Strategy<Value = Step> {
    let clients = || 0..CLIENTS.len();
    let act = (clients(), 1..=4_u64, actions(), select(vec![1, 1, 2, 100]));
    prop_oneof![
        60 => act.prop_map(|(who, inode, it, pieces)| Step::Act(who, file(inode), it, pieces)),
        12 => select(vec![1, 2, 6, 6, LEASE / 2, LEASE / 2]).prop_map(Step::Pause),
        4 => (1..4_usize).prop_map(Step::Store),
        1 => (0..3_usize).prop_map(Step::Fail),
        1 => clients().prop_map(Step::EvictAwaited),
    ]
}

/// So few steps that short pauses do not add up to a lease.
pub fn plans() -> impl Strategy<Value = Vec<Plan>> {
    let ends = prop_oneof![
        5 => Just(End::Stop),
        1 => (0..3_usize).prop_map(End::HastyStop),
        1 => (0..3_usize).prop_map(End::CrashWhileStopping),
        3 => (0..3_usize).prop_map(End::Crash),
    ];
    let storage = select(vec![Storage::Working, Storage::Lagging]);
    let away = proptest::array::uniform(proptest::bool::weighted(0.2));
    let plan = (storage, away, vec(steps(), 0..44), ends);
    let plan = plan.prop_map(|(storage, is_away, steps, end)| Plan {
        storage,
        is_away,
        steps,
        end,
    });
    vec(plan, 2..7)
}
