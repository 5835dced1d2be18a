//! The rows of the comparison.

use clap::ValueEnum;

use super::{Setup, Target};
use crate::opentest::Plan;
use crate::servers::nfs4d::Durability;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Row {
    /// OPEN, GETFH and GETATTR, then CLOSE, of an existing file
    OpenClose,
    /// An OPEN that asks for a read delegation in place of an open stateid, then DELEGRETURN, in 4.2
    OpenDelegated,
    /// GETATTR
    Getattr,
    /// opentest on an async export
    OpentestAsync,
    /// opentest on a sync export
    OpentestSync,
    /// opentest on a sync export in 4.0, beside the global-mutex baseline
    OpentestMutex,
    /// opentest-async with a write delegation in place of each open stateid, in 4.2
    OpentestDelegated,
    /// opentest-async with all owners in one directory
    OneDirAsync,
    /// opentest-sync with all owners in one directory
    OneDirSync,
    /// open-close with one request at a time
    OneOwner,
    /// getattr with one request at a time
    OneGetattr,
    /// opentest-async with one request at a time
    OneCreate,
    /// LOCK, then LOCKU
    Lock,
    /// READDIR of 100,000 entries with the attributes of `ls -l`, listed before
    Readdir,
    /// readdir, as a new server's first listing
    ReaddirCold,
    /// REMOVE on an async export
    RemoveAsync,
    /// REMOVE on a sync export
    RemoveSync,
}

/// What each owner does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    Open,
    Getattr,
    Create,
    Lock,
    List,
    ListOnce,
    Remove,
}

impl Row {
    /// The work, the number of owners, and the number of files that each has.
    fn load(self) -> (Work, u32, u32) {
        match self {
            Self::OpenClose | Self::OpenDelegated => (Work::Open, 128, 16),
            Self::OneOwner => (Work::Open, 1, 16),
            Self::Getattr => (Work::Getattr, 128, 16),
            Self::OneGetattr => (Work::Getattr, 1, 16),
            Self::OpentestAsync
            | Self::OpentestSync
            | Self::OpentestMutex
            | Self::OpentestDelegated
            | Self::OneDirAsync
            | Self::OneDirSync => (Work::Create, 128, 100),
            Self::OneCreate => (Work::Create, 1, 2000),
            Self::Lock => (Work::Lock, 128, 1),
            Self::Readdir => (Work::List, 1, 100_000),
            Self::ReaddirCold => (Work::ListOnce, 1, 100_000),
            Self::RemoveAsync | Self::RemoveSync => (Work::Remove, 128, 100),
        }
    }

    pub(super) fn work(self) -> Work {
        self.load().0
    }

    pub fn rival(self) -> Target {
        match self {
            Self::OpentestMutex => Target::GlobalMutex,
            _ => Target::Ganesha,
        }
    }

    pub fn unit(self) -> &'static str {
        match self.work() {
            Work::Open | Work::Lock => "pairs/s",
            Work::Getattr => "requests/s",
            Work::Create => "creates/s",
            Work::List | Work::ListOnce => "entries/s",
            Work::Remove => "removes/s",
        }
    }

    /// A directory entry counts as a request, because servers fit different numbers in a reply.
    pub fn requests_per_operation(self) -> u64 {
        match self.work() {
            Work::Open | Work::Create | Work::Lock => 2,
            Work::Getattr | Work::List | Work::ListOnce | Work::Remove => 1,
        }
    }

    /// The operations in one pass, for a row with a fixed amount of work.
    pub fn pass(self, setup: &Setup) -> Option<u64> {
        match self.work() {
            Work::Open | Work::Getattr | Work::Lock => None,
            _ => Some(self.plan(setup).creates()),
        }
    }

    /// Whether each operation has an OPEN, which a server could answer with a delegation.
    pub fn opens(self) -> bool {
        matches!(self.work(), Work::Open | Work::Create)
    }

    pub fn asks_for_delegations(self) -> bool {
        matches!(self, Self::OpenDelegated | Self::OpentestDelegated)
    }

    pub(super) fn minor(self, setup: &Setup) -> u32 {
        match self {
            Self::OpentestMutex => 0,
            _ if self.asks_for_delegations() => 2,
            _ => setup.minor,
        }
    }

    pub(super) fn durability(self) -> Durability {
        match self {
            Self::OpentestAsync
            | Self::OpentestDelegated
            | Self::OneDirAsync
            | Self::OneCreate
            | Self::RemoveAsync => Durability::Async,
            _ => Durability::Sync,
        }
    }

    pub(super) fn plan(self, setup: &Setup) -> Plan {
        let (_, owners, files) = self.load();
        Plan {
            children: setup.shrunk(owners),
            files: setup.shrunk(files),
            same_creds: false,
            same_dir: matches!(self, Self::OneDirAsync | Self::OneDirSync),
        }
    }
}
