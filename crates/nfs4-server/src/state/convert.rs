//! Conversions between the types of the state manager, the exports and the wire.

use nfs4_export::{ExportCaller, Handle, LockedRange, OpenAccess, OpenIntent};
use nfs4_state::{FileKey, IoPermit, LockKind, Modes, Range};
use nfs4_wire::StateId;

use super::ServerHost;

pub(crate) fn file_key(key: nfs4_export::InodeKey) -> FileKey {
    FileKey {
        fs: key.file_system,
        inode: key.inode,
        generation: key.generation,
    }
}

pub(crate) fn export_key(key: FileKey) -> nfs4_export::InodeKey {
    nfs4_export::InodeKey {
        file_system: key.fs,
        inode: key.inode,
        generation: key.generation,
    }
}

pub(crate) fn locked_range(range: Range, kind: LockKind) -> LockedRange {
    LockedRange {
        first: range.first(),
        last: range.last(),
        write: kind == LockKind::Write,
    }
}

pub(crate) fn range_and_kind(local: LockedRange) -> (Range, LockKind) {
    let range = Range::between(local.first, local.last);
    (range, lock_kind(local.write))
}

pub(crate) fn lock_kind(is_write: bool) -> LockKind {
    match is_write {
        true => LockKind::Write,
        false => LockKind::Read,
    }
}

pub(crate) fn wire_handle(handle: &Handle) -> nfs4_wire::FileHandle {
    nfs4_wire::FileHandle::copy_from_slice(handle.as_bytes())
}

pub(crate) fn from_wire(StateId { seqid, other }: StateId) -> nfs4_state::StateId {
    nfs4_state::StateId { seqid, other }
}

pub(crate) fn to_wire(nfs4_state::StateId { seqid, other }: nfs4_state::StateId) -> StateId {
    StateId { seqid, other }
}

pub(crate) fn open_access(access: Modes) -> OpenAccess {
    match access {
        Modes::NONE => OpenAccess::None,
        Modes::READ => OpenAccess::Read,
        _ => OpenAccess::Write,
    }
}

/// What the file's descriptor must allow for a lock of this kind.
pub(crate) fn lock_access(kind: LockKind) -> OpenAccess {
    match kind {
        LockKind::Read => OpenAccess::Read,
        LockKind::Write => OpenAccess::Write,
    }
}

/// The caller, with the access that its user was granted when it opened the permit's stateid.
pub(crate) fn with_open(caller: &ExportCaller, permit: &IoPermit<'_, ServerHost>) -> ExportCaller {
    with_access(caller, permit.access_of(caller.uid()))
}

pub(crate) fn with_access(caller: &ExportCaller, access: Modes) -> ExportCaller {
    caller.with_open(access.contains(Modes::READ), access.contains(Modes::WRITE))
}

/// For a check that a file's owner passes whatever its mode, as in knfsd.
pub(crate) fn intent(access: Modes) -> OpenIntent {
    OpenIntent {
        read: access.contains(Modes::READ),
        write: access.contains(Modes::WRITE),
        owner_override: true,
    }
}
