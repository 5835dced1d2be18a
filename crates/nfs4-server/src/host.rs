//! What this server keeps in the state manager, and how their types correspond.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use nfs4_export::{Caller, Guard, Handle, Hold, LocalLocks, LockedRange, MayWait};
use nfs4_state::{ChannelHealth, ClientId, FileRef, IoPermit, LockKind, Modes, Range};
use nfs4_wire::{StateId, Status};
use parking_lot::Mutex;

use crate::callbacks::BackChannel;
use crate::duties::absence::AwayState;
use crate::inode_filter::FilterEntry;
use crate::pins::{FilePins, PinCharge};

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct ServerHost;

/// Lets one call to the state wait, or work for long. Any other answers `Delay` instead.
pub(crate) async fn allow_waiting<T>(_: MayWait, call: impl Future<Output = T>) -> T {
    struct Lent;
    impl Drop for Lent {
        fn drop(&mut self) {
            MAY_WAIT.set(false);
        }
    }
    let mut call = pin!(call);
    poll_fn(|context| {
        MAY_WAIT.set(true);
        let _lent = Lent;
        call.as_mut().poll(context)
    })
    .await
}

impl nfs4_state::Host for ServerHost {
    type File = FileData;
    type Reply = CachedReply;
    type Channel = ClientChannel;
    type Handle = Handle;
    type Delegation = DelegationData;

    fn health(channel: &ClientChannel) -> ChannelHealth {
        if channel.calls.is_up() {
            ChannelHealth::Up
        } else if channel.calls.was_bound() {
            ChannelHealth::Down
        } else {
            ChannelHealth::Unused
        }
    }

    fn is_away(file: &FileData) -> bool {
        file.away.is_away()
    }

    fn may_wait() -> bool {
        MAY_WAIT.get()
    }

    fn mirror_may_wait(file: &FileData) -> bool {
        file.locks.may_wait()
    }

    fn mirror_lock(
        file: &FileData,
        range: Range,
        kind: LockKind,
    ) -> Result<(), Option<(Range, LockKind)>> {
        file.locks
            .lock(locked_range(range, kind))
            .map_err(|local| local.map(range_and_kind))
    }

    fn mirror_unlock(file: &FileData, range: Range) {
        file.locks.unlock(range.first(), range.last());
    }

    fn note_locker(file: &FileData, client: ClientId, has_locks: bool) {
        file.pins.note_locker(client, has_locks);
    }

    fn mirror_emptied(file: &FileData) {
        file.pins.unpin_if_unused(&file.locks);
    }
}

pub(crate) type State = nfs4_state::StateManager<ServerHost>;

/// Attached to a file for as long as it has state.
#[derive(Default)]
pub(crate) struct FileData {
    /// The handle by which it was first opened.
    pub(crate) handle: OnceLock<Handle>,
    pub(crate) locks: LocalLocks,
    /// Tells when a local program wants a file in which a lapsed client holds locks.
    pub(crate) courtesy_guard: Mutex<Option<Guard>>,
    pub(crate) away: AwayState,
    pub(crate) pins: FilePins,
}

impl Drop for FileData {
    fn drop(&mut self) {
        // The state has unlocked everything, and this may be a network thread.
        self.locks.detach_unlocked();
    }
}

impl FileData {
    /// Lets go of the file's disk, which ends the mirroring of its locks.
    pub(crate) fn unpin(&self) {
        self.pins.forget_removed();
        let guard = self.courtesy_guard.lock().take();
        drop(guard);
        self.locks.detach();
    }
}

pub(crate) fn hold_for(access: Modes) -> Hold {
    match access {
        Modes::NONE => Hold::None,
        Modes::READ => Hold::Read,
        _ => Hold::Write,
    }
}

/// What a file's state needs of its descriptors. Pins and a writer that its locks no longer need
/// are let go.
pub(crate) fn hold_of(state: &State, file: nfs4_state::FileKey) -> Hold {
    let Some(file) = state.file(file) else {
        return Hold::None;
    };
    FilePins::settle(&file);
    let hold = hold_for(file.access());
    if hold != Hold::Write {
        stop_needing_writer(state, &file);
    }
    hold
}

pub(crate) fn stop_needing_writer(state: &State, file: &FileRef<ServerHost>) {
    let stop = |held: &mut dyn Iterator<Item = _>| {
        (file.locks).stop_needing_writer(held.map(|(range, kind)| locked_range(range, kind)));
    };
    if file.locks.needs_writer() && file.with_few_locked_ranges(stop).is_none() {
        state.request_mirror_update(file.key());
    }
}

/// The caller with the rights that it has through the stateid of its I/O.
pub(crate) fn with_open(caller: &Caller, permit: &IoPermit<'_, ServerHost>) -> Caller {
    with_access(caller, permit.access_of(caller.uid()))
}

pub(crate) fn with_access(caller: &Caller, access: Modes) -> Caller {
    caller.with_open(access.contains(Modes::READ), access.contains(Modes::WRITE))
}

/// Attached to a delegation.
pub(crate) struct DelegationData {
    /// Only a delegation that has been recalled can be without one: it was reclaimed, or its disk
    /// is away.
    pub(crate) guard: ArcSwapOption<Guard>,
    /// Set for a write delegation.
    pub(crate) _mark: Option<FilterEntry>,
    pub(crate) _charge: PinCharge,
    /// The change attribute when it was granted.
    pub(crate) change: u64,
    /// Whether the holder keeps the access and modify times (RFC 9754).
    pub(crate) timestamps: bool,
}

/// A reply that a retry gets again.
#[derive(Clone)]
pub(crate) struct CachedReply {
    pub(crate) status: Status,
    /// Encoded results, then the handle that a 4.0 OPEN made current.
    pub(crate) bytes: Bytes,
    pub(crate) handle_len: u8,
}

/// Where a client is, and how it takes callbacks.
#[derive(Clone)]
pub(crate) struct ClientChannel {
    pub(crate) peer: SocketAddr,
    pub(crate) calls: Arc<BackChannel>,
}

pub(crate) fn file_key(key: nfs4_export::FileKey) -> nfs4_state::FileKey {
    nfs4_state::FileKey {
        fs: key.file_system,
        inode: key.inode,
        generation: key.generation,
    }
}

pub(crate) fn export_key(key: nfs4_state::FileKey) -> nfs4_export::FileKey {
    nfs4_export::FileKey {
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
    let kind = if local.write {
        LockKind::Write
    } else {
        LockKind::Read
    };
    (Range::between(local.first, local.last), kind)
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
