//! NFSv4 ACLs, kept as POSIX ACLs so that the kernel enforces them and passes them on.
//!
//! The mapping is knfsd's, except where that would grant what an entry denies.

mod from_posix;
mod posix;
mod to_posix;

pub use posix::{PosixAcl, StoredAcl};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AclError {
    #[error("the file system has no POSIX ACLs")]
    NotSupported,
    #[error("a symlink has no ACL")]
    Symlink,
    #[error("it has more entries than can be stored")]
    TooLong,
    #[error("POSIX ACLs have no audit or alarm entries")]
    EntryType,
    #[error("POSIX ACLs have no flags but `f`, `d`, `i` and `g`")]
    Flag,
    #[error("only a directory takes the flags `f`, `d` and `i`")]
    InheritanceOnFile,
    #[error("the flag `i` needs `f` or `d`")]
    InheritOnlyAlone,
    #[error("Linux cannot deny `t` or `c` to anyone, nor `T`, `C` or `o` to the owner")]
    Undeniable,
}

/// The user or group that an entry applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Owner,
    OwningGroup,
    /// Unlike POSIX's "other", this includes the owner and the owning group.
    Everyone,
    User(u32),
    Group(u32),
}

bitflags::bitflags! {
    /// How a directory passes an entry on, with the values on the wire.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Inheritance: u32 {
        const FILES = 0x1;
        const DIRECTORIES = 0x2;
        /// The entry does not apply to the directory itself.
        const ONLY = 0x8;
    }

    /// The rights that the mapping looks at, with their values on the wire.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Mask: u32 {
        const READ_DATA = 0x1;
        const WRITE_DATA = 0x2;
        const APPEND_DATA = 0x4;
        const EXECUTE = 0x20;
        const DELETE_CHILD = 0x40;
        const READ_ATTRIBUTES = 0x80;
        const WRITE_ATTRIBUTES = 0x100;
        const READ_ACL = 0x2_0000;
        const WRITE_ACL = 0x4_0000;
        const WRITE_OWNER = 0x8_0000;
        const SYNCHRONIZE = 0x10_0000;
    }
}

/// An access control entry (RFC 8881 section 6.2.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ace {
    /// False for an entry that denies.
    pub allows: bool,
    pub who: Who,
    pub mask: Mask,
    pub inheritance: Inheritance,
}

impl Mask {
    /// Each POSIX permission, with all that it lets its holder do.
    fn meanings(is_directory: bool) -> [(u16, Self); 3] {
        let mut write = Self::WRITE_DATA | Self::APPEND_DATA;
        write.set(Self::DELETE_CHILD, is_directory);
        [(4, Self::READ_DATA), (2, write), (1, Self::EXECUTE)]
    }

    fn of_permissions(permissions: u16, is_directory: bool) -> Self {
        let meanings = Self::meanings(is_directory).into_iter();
        let granted = meanings.filter(|(bit, _)| permissions & bit != 0);
        granted.map(|(_, rights)| rights).collect()
    }

    /// The permissions that give nothing beyond these rights.
    fn permissions(self, is_directory: bool) -> u16 {
        let meanings = Self::meanings(is_directory).into_iter();
        let covered = meanings.filter(|&(_, rights)| self.contains(rights));
        covered.map(|(bit, _)| bit).sum()
    }
}
