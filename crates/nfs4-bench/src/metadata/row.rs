//! The rows of the comparison.

use clap::ValueEnum;

use super::Setup;
use crate::opentest::Plan;
use crate::servers::nfs4d::Durability;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Row {
    /// OPEN, GETFH and GETATTR, then CLOSE, of an existing file
    OpenClose,
    /// GETATTR
    Getattr,
    /// opentest on an async export
    OpentestAsync,
    /// opentest on a sync export
    OpentestSync,
    /// opentest on a sync export in 4.0, beside the global-mutex baseline
    OpentestMutex,
    /// open-close with one owner, for its latency
    OneOwner,
    /// LOCK, then LOCKU
    Lock,
    /// READDIR of 100,000 entries with the attributes of `ls -l`
    Readdir,
    /// REMOVE on an async export
    RemoveAsync,
    /// REMOVE on a sync export
    RemoveSync,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Target {
    Nfs4d,
    Ganesha,
    GlobalMutex,
    /// nfs4d, reached over this many connections.
    #[strum(to_string = "nconnect={0}")]
    Connections(u8),
    /// No server: the system calls alone.
    #[strum(serialize = "floor")]
    LocalCalls,
}

impl Row {
    pub fn rival(self) -> Target {
        match self {
            Self::OpentestMutex => Target::GlobalMutex,
            _ => Target::Ganesha,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::OpenClose | Self::OneOwner | Self::Lock => "pairs/s",
            Self::Getattr => "requests/s",
            Self::OpentestAsync | Self::OpentestSync | Self::OpentestMutex => "creates/s",
            Self::Readdir => "entries/s",
            Self::RemoveAsync | Self::RemoveSync => "removes/s",
        }
    }

    /// A directory entry counts as a request, because servers fit different numbers in a reply.
    pub fn requests_per_operation(self) -> u64 {
        match self {
            Self::Getattr | Self::Readdir | Self::RemoveAsync | Self::RemoveSync => 1,
            _ => 2,
        }
    }

    /// The operations in one pass, for a row with a fixed amount of work.
    pub fn pass(self, setup: &Setup) -> Option<u64> {
        match self {
            Self::OpenClose | Self::Getattr | Self::OneOwner | Self::Lock => None,
            _ => Some(self.plan(setup).creates()),
        }
    }

    pub(super) fn durability(self) -> Durability {
        match self {
            Self::OpentestAsync | Self::RemoveAsync => Durability::Async,
            _ => Durability::Sync,
        }
    }

    /// How many owners there are, and how many files each has.
    pub(super) fn plan(self, setup: &Setup) -> Plan {
        let (owners, files) = match self {
            Self::OpenClose | Self::Getattr => (128, 16),
            Self::OneOwner => (1, 16),
            Self::Lock => (128, 1),
            Self::Readdir => (1, 100_000),
            Self::OpentestAsync | Self::OpentestSync | Self::OpentestMutex => (128, 100),
            Self::RemoveAsync | Self::RemoveSync => (128, 100),
        };
        Plan {
            children: setup.shrunk(owners),
            files: setup.shrunk(files),
            same_creds: false,
            same_dir: false,
        }
    }
}
