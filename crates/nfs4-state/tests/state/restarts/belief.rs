//! What a client believes that it holds, and what that forbids others.

use std::collections::{BTreeMap, VecDeque};

use super::step::BYTES;
use crate::fixture::*;

/// It outlasts the server's restarts.
#[derive(Default)]
pub struct Belief {
    pub files: BTreeMap<FileKey, Holding>,
    /// What it has yet to reclaim in this run.
    pub lost: VecDeque<(FileKey, State)>,
    /// It has missed a grace period or been evicted, and does not know yet.
    pub has_forfeited: bool,
    /// Since then, another client has been granted what its state forbids.
    pub is_contradicted: bool,
    pub boots: u8,
}

/// A client's state in one file.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    pub delegation: Option<LockKind>,
    pub open: Option<Share>,
    pub locks: [Option<LockKind>; BYTES],
    /// The client is a 4.0 one that has been back since it lost the delegation.
    pub is_delegation_stale: bool,
    /// The client has granted these by itself, under its delegation.
    pub is_open_local: bool,
    pub are_locks_local: bool,
    /// The access that the open had when rights were taken away.
    pub overtaken: Modes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Delegation(LockKind),
    Open(Share),
    Lock(Range, LockKind),
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// State, or I/O as under such an open.
    For(State),
    TestLock(Range, LockKind),
    Remove,
    TakeRights,
}

/// The delegation that an open with this share amounts to.
pub fn usage(share: Share) -> LockKind {
    match share.access.contains(Modes::WRITE) || share.deny.contains(Modes::READ) {
        true => LockKind::Write,
        false => LockKind::Read,
    }
}

impl State {
    /// Whether two clients cannot hold these at once.
    pub fn excludes(self, other: Self) -> bool {
        let is_either_write = |one: LockKind, other| one.max(other) == LockKind::Write;
        match (self, other) {
            (Self::Open(a), Self::Open(b)) => {
                (a.access & b.deny) | (a.deny & b.access) != Modes::NONE
            }
            (Self::Lock(a, one), Self::Lock(b, other)) => {
                a.first() <= b.last() && b.first() <= a.last() && is_either_write(one, other)
            }
            (Self::Delegation(kind), it) | (it, Self::Delegation(kind)) => match it {
                Self::Open(share) => is_either_write(kind, usage(share)),
                Self::Lock(_, other) | Self::Delegation(other) => is_either_write(kind, other),
            },
            _ => false,
        }
    }

    /// Whether a request has to wait until this state is reclaimed.
    pub fn holds_up(self, request: Request) -> bool {
        match (self, request) {
            (_, Request::For(state)) => self.excludes(state),
            (_, Request::TestLock(range, kind)) => self.excludes(Self::Lock(range, kind)),
            (Self::Open(share), Request::Remove) => share.deny != Modes::NONE,
            (Self::Open(_) | Self::Delegation(_), _) => true,
            (Self::Lock(..), _) => false,
        }
    }
}

impl Holding {
    pub fn set_locks(&mut self, range: Range, kind: Option<LockKind>) {
        self.locks[range.first() as usize..=range.last() as usize].fill(kind);
    }

    /// With touching bytes joined.
    pub fn ranges(&self) -> Vec<(Range, LockKind)> {
        let mut next = 0;
        let runs = self.locks.chunk_by(|a, b| a == b).filter_map(|run| {
            let first = next;
            next += run.len() as u64;
            Some((bytes(first, next - 1), run[0]?))
        });
        runs.collect()
    }

    /// In the order of their reclaims.
    pub fn states(&self) -> impl Iterator<Item = State> + use<> {
        let locks = self.ranges().into_iter();
        (self.delegation.map(State::Delegation).into_iter())
            .chain(self.open.map(State::Open))
            .chain(locks.map(|(range, kind)| State::Lock(range, kind)))
    }

    pub fn is_local(&self, state: State) -> bool {
        match state {
            State::Delegation(_) => false,
            State::Open(_) => self.is_open_local,
            State::Lock(..) => self.are_locks_local,
        }
    }

    pub fn close(&mut self) {
        *self = Self {
            delegation: self.delegation,
            ..Self::default()
        };
    }
}

impl Belief {
    pub fn lose_everything(&mut self) {
        let files = self.files.iter();
        let all = files.flat_map(|(&file, held)| held.states().map(move |it| (file, it)));
        self.lost.clear();
        for (file, state) in all {
            match state {
                // In some files a lock is reclaimed byte by byte.
                State::Lock(range, kind) if file.inode % 2 == 0 => {
                    let each = (range.first()..=range.last()).map(|it| bytes(it, it));
                    self.lost
                        .extend(each.map(|it| (file, State::Lock(it, kind))));
                }
                _ => self.lost.push_back((file, state)),
            }
        }
    }

    pub fn give_up_the_rest(&mut self) {
        for (file, state) in self.lost.drain(..) {
            let held = self.files.get_mut(&file).unwrap();
            match state {
                State::Delegation(_) => held.delegation = None,
                State::Open(_) => held.close(),
                State::Lock(range, _) => held.set_locks(range, None),
            }
        }
    }

    /// What the server had granted in `file`, and the client has yet to reclaim.
    pub fn lost_in(&self, file: FileKey) -> impl Iterator<Item = State> {
        let here = self.lost.iter().filter(move |it| it.0 == file);
        (here.map(|it| it.1)).filter(move |&it| !self.files[&file].is_local(it))
    }
}
