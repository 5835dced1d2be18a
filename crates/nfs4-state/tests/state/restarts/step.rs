//! What happens in each run of the server, and how the run ends.

use crate::fixture::*;

pub const CLIENTS: [(&str, Minor); 4] = [
    ("a", Minor::V40),
    ("b", Minor::V40),
    ("c", Minor::V41),
    ("d", Minor::V41),
];
/// Locks fall within this many bytes.
pub const BYTES: usize = 4;
/// So few that short pauses do not add up to a lease.
const MOST_STEPS: usize = 44;
/// A step with this code or a higher one ends its run.
const END: u8 = 248;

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
    Unexport(usize),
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
    DelegateDirectory,
    ChangeDirectory,
}

fn choose<T: Copy, const N: usize>(all: [T; N], choice: u8) -> T {
    all[usize::from(choice) % N]
}

impl Action {
    fn decode(code: u8, choice: u8) -> Self {
        let kind = choose([LockKind::Read, LockKind::Write], choice);
        let byte = |bits: u8| u64::from(bits) % BYTES as u64;
        let range = bytes(byte(choice / 2), byte(choice / 8));
        let deny_read = Share::new(Modes::WRITE, Modes::READ);
        match code % 47 {
            0..=5 => Self::Open(choose([READ, WRITE, BOTH], choice)),
            6 => Self::Open(choose([DENY_WRITE, deny_read, EXCLUSIVE], choice)),
            7..=14 => Self::Delegate {
                kind,
                waits: choice >= 128,
            },
            15..=26 => Self::Lock(range, kind),
            27..=28 => Self::Unlock(range),
            29..=34 => Self::Close,
            35 => Self::Return,
            36..=37 => Self::TestLock(range, kind),
            38..=40 => Self::Io(choose([Modes::READ, Modes::WRITE], choice)),
            41 => Self::Remove,
            42..=43 => Self::TakeRights,
            44..=45 => Self::DelegateDirectory,
            _ => Self::ChangeDirectory,
        }
    }
}

impl Step {
    fn decode([code, who, inode, action, choice, pieces]: Encoded) -> Self {
        let who = usize::from(who) % CLIENTS.len();
        match code {
            0..192 => Self::Act(
                who,
                file(u64::from(inode % 4) + 1),
                Action::decode(action, choice),
                choose([1, 1, 2, 100], pieces),
            ),
            192..228 => Self::Pause(choose([1, 2, 6, 6, LEASE / 2, LEASE / 2], choice)),
            228..239 => Self::Store(choose([1, 2, 3], choice)),
            239..242 => Self::Fail(choose([0, 1, 2], choice)),
            242..245 => Self::EvictAwaited(who),
            _ => Self::Unexport(who),
        }
    }
}

impl Plan {
    /// The last step of each run also says what is special about that run.
    pub fn decode_all(input: &[Encoded]) -> Vec<Self> {
        let runs = input.split_inclusive(|it| it[0] >= END);
        let runs = runs.flat_map(|it| it.chunks(MOST_STEPS + 1));
        runs.filter_map(<[_]>::split_last)
            .map(|(&last, steps)| Self::decode(last, steps))
            .collect()
    }

    fn decode([_, storage, away, also_away, end, most]: Encoded, steps: &[Encoded]) -> Self {
        let most = choose([0, 1, 2], most);
        Self {
            storage: choose([Storage::Working, Storage::Lagging], storage),
            is_away: std::array::from_fn(|who| (away & also_away) >> who & 1 == 1),
            steps: steps.iter().copied().map(Step::decode).collect(),
            end: match end % 10 {
                0..5 => End::Stop,
                5 => End::HastyStop(most),
                6 => End::CrashWhileStopping(most),
                _ => End::Crash(most),
            },
        }
    }
}
