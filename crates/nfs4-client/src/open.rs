//! What an OPEN asks for, and what it yields.

use nfs4_wire::flags::{share_access, share_deny};
use nfs4_wire::{CreateHow, Fattr, FileHandle, OpenResult, StateId};

use crate::op;

/// How to open a file.
#[derive(Debug, Clone)]
pub struct Open {
    pub share_access: u32,
    pub share_deny: u32,
    pub create: Option<CreateHow>,
    /// Attributes to fetch in the same COMPOUND.
    pub getattr: &'static [u32],
}

impl Open {
    /// Opens an existing file and denies nothing.
    pub fn new(share_access: u32) -> Self {
        Self {
            share_access,
            share_deny: share_deny::NONE,
            create: None,
            getattr: &[],
        }
    }

    pub fn read() -> Self {
        Self::new(share_access::READ)
    }

    pub fn write() -> Self {
        Self::new(share_access::WRITE)
    }

    pub fn read_write() -> Self {
        Self::new(share_access::BOTH)
    }

    #[must_use]
    pub fn deny(self, share_deny: u32) -> Self {
        Self { share_deny, ..self }
    }

    /// Creates the file if it is missing (UNCHECKED).
    #[must_use]
    pub fn create(self, mode: u32) -> Self {
        self.create_how(CreateHow::Unchecked(op::mode(mode)))
    }

    /// Creates the file, and fails if it exists (GUARDED).
    #[must_use]
    pub fn create_new(self, mode: u32) -> Self {
        self.create_how(CreateHow::Guarded(op::mode(mode)))
    }

    #[must_use]
    pub fn create_how(self, how: CreateHow) -> Self {
        Self {
            create: Some(how),
            ..self
        }
    }

    #[must_use]
    pub fn getattr(self, getattr: &'static [u32]) -> Self {
        Self { getattr, ..self }
    }
}

/// An open file. Dropping it closes nothing.
#[derive(Debug, Clone)]
pub struct OpenFile {
    pub handle: FileHandle,
    /// The stateid to use: after OPEN_CONFIRM or OPEN_DOWNGRADE it is newer than the result's.
    pub stateid: StateId,
    pub result: OpenResult,
    /// What [`Open::getattr`] asked for. It keeps a receive buffer alive.
    pub attributes: Option<Fattr>,
}
