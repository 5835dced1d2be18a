//! The steps of a run.

use crate::fixture::*;

pub const CLIENTS: [(&str, Minor); 4] = [
    ("a", Minor::V40),
    ("b", Minor::V40),
    ("c", Minor::V41),
    ("d", Minor::V41),
];
pub const OWNERS: [&str; 2] = ["one", "two"];
pub const FILES: [FileKey; 2] = [file(1), file(2)];
pub const DIRECTORY: FileKey = file(3);
/// Where each cell of a file starts. Locks cover whole cells.
pub const CELLS: [u64; 8] = [0, 1, 2, 3, 1 << 32, u64::MAX - 2, u64::MAX - 1, u64::MAX];

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Act(usize, Action),
    /// Time passes, and then the clients in this bit mask renew.
    Pass {
        seconds: u64,
        renewing: u8,
    },
    MemoryRunsShort,
    Evict(usize),
    Reboot(usize),
    Restart,
}

/// One client's request. Each takes the arguments that it needs.
#[derive(Clone, Copy, Debug)]
pub struct Action {
    pub verb: Verb,
    pub file: FileKey,
    pub owner: &'static str,
    /// Chooses among the client's stateids.
    pub pick: usize,
    pub share: Share,
    pub range: Range,
    pub kind: LockKind,
    /// From 0 to 7. The greater, the likelier the request is a reclaim.
    pub reclaim: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Open,
    OpenDelegated,
    /// An OPEN whose guards are dropped.
    Abandon,
    Close,
    Lock,
    LockBlocking,
    Unlock,
    TestLock,
    Free,
    Return,
    Write,
    DelegateDirectory,
    ChangeDirectory,
    Complete,
    /// A request with a wrong stateid or seqid.
    BadRequest,
}

pub fn cell(index: usize) -> Range {
    bytes(
        CELLS[index],
        CELLS.get(index + 1).map_or(u64::MAX, |next| next - 1),
    )
}

impl Step {
    pub fn decode([code, who, pick, share, span, flags]: Encoded) -> Self {
        let client = usize::from(who % 4);
        let verb = match code % 64 {
            0..=7 => Verb::Open,
            8..=12 => Verb::OpenDelegated,
            13 => Verb::Abandon,
            14..=18 => Verb::Close,
            19..=26 => Verb::Lock,
            27..=28 => Verb::DelegateDirectory,
            29 => Verb::ChangeDirectory,
            30..=33 => Verb::LockBlocking,
            34..=39 => Verb::Unlock,
            40..=41 => Verb::TestLock,
            42..=43 => Verb::Free,
            44..=45 => Verb::Return,
            46..=47 => Verb::Write,
            48..=49 => Verb::Complete,
            50..=53 => Verb::BadRequest,
            54..=59 => {
                let seconds = [1, 4, LEASE / 2, LEASE, LEASE + 1, LEASE + 1, LEASE + 1, DAY];
                return Self::Pass {
                    seconds: seconds[usize::from(pick % 8)],
                    renewing: who | flags,
                };
            }
            60 => return Self::MemoryRunsShort,
            61 => return Self::Evict(client),
            62 => return Self::Reboot(client),
            _ => return Self::Restart,
        };
        let (one, other) = (usize::from(span % 8), usize::from(span / 8 % 8));
        let access = [1, 1, 2, 3, 3, 3, 3, 3][usize::from(share % 8)];
        let deny = if share < 224 { 0 } else { share / 8 % 4 };
        Self::Act(
            client,
            Action {
                verb,
                file: FILES[usize::from(who / 4 % 2)],
                owner: OWNERS[usize::from(who / 8 % 2)],
                pick: pick.into(),
                share: Share::from_bits(access, deny.into()).unwrap(),
                range: bytes(cell(one.min(other)).first(), cell(one.max(other)).last()),
                kind: [LockKind::Read, LockKind::Write][usize::from(flags % 2)],
                reclaim: flags / 2 % 8,
            },
        )
    }
}
