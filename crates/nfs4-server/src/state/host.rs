//! The types that this server stores in the state manager.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use nfs4_export::{DirectoryWatch, FileLease, Handle, LocalLocks};
use nfs4_state::{ChannelHealth, ClientId, LockKind, Range};
use nfs4_wire::Status;
use parking_lot::Mutex;

use super::convert;
use super::inode_filter::FilterEntry;
use super::pins::{FilePins, PinCharge};
use super::unavailable::UnavailableFile;
use crate::callbacks::BackChannel;

pub(crate) struct ServerHost;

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
        file.unavailable.is_set()
    }

    fn mirror_may_wait(file: &FileData) -> bool {
        file.locks.may_wait()
    }

    fn mirror_lock(
        file: &FileData,
        range: Range,
        kind: LockKind,
    ) -> Result<(), Option<(Range, LockKind)>> {
        let locked = file.locks.lock(convert::locked_range(range, kind));
        locked.map_err(|local| local.map(convert::range_and_kind))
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
    /// The handle by which the file was first opened.
    pub(crate) handle: OnceLock<Handle>,
    pub(crate) locks: LocalLocks,
    /// A kernel lease, taken while a courtesy client holds locks in the file. It breaks when a
    /// local program opens the file.
    courtesy_lease: Mutex<Option<FileLease>>,
    pub(crate) unavailable: UnavailableFile,
    pub(crate) pins: FilePins,
}

impl Drop for FileData {
    fn drop(&mut self) {
        // The state manager has unlocked every range, so this cannot block a network thread.
        self.locks.detach_unlocked();
    }
}

impl FileData {
    /// Returns the lease back if a local program has broken it already.
    pub(crate) fn keep_courtesy_lease(&self, lease: FileLease) -> Result<(), FileLease> {
        let mut kept = self.courtesy_lease.lock();
        if lease.is_broken() {
            return Err(lease);
        }
        *kept = Some(lease);
        Ok(())
    }

    pub(crate) fn take_courtesy_lease(&self) -> Option<FileLease> {
        self.courtesy_lease.lock().take()
    }

    /// Lets the mirror give up its writable descriptor. `held` is every locked range of the file.
    pub(super) fn stop_needing_writer(&self, held: impl Iterator<Item = (Range, LockKind)>) {
        let held = held.map(|(range, kind)| convert::locked_range(range, kind));
        self.locks.stop_needing_writer(held);
    }

    /// Drops every pin of the file, so that its disk can be unmounted. Its locks are no longer
    /// mirrored.
    pub(crate) fn unpin(&self) {
        self.pins.forget_removed();
        drop(self.take_courtesy_lease());
        self.locks.detach();
    }
}

/// Attached to a delegation.
pub(crate) struct DelegationData {
    /// The kernel lease that backs the delegation. Only a recalled delegation can lack one: it was
    /// reclaimed, or its disk is unavailable.
    pub(crate) lease: ArcSwapOption<FileLease>,
    /// What backs a directory's delegation, in place of a lease.
    pub(crate) directory_watch: ArcSwapOption<DirectoryWatch>,
    /// Set for a write delegation.
    pub(crate) _mark: Option<FilterEntry>,
    pub(crate) _charge: PinCharge,
    /// The change attribute at the time of the grant.
    pub(crate) change: u64,
    /// Whether the holder keeps the access and modify times (RFC 9754).
    pub(crate) timestamps: bool,
}

/// A reply that is sent again for a retry.
#[derive(Clone)]
pub(crate) struct CachedReply {
    pub(crate) status: Status,
    /// Encoded results, then the handle that a 4.0 OPEN made current.
    pub(crate) bytes: Bytes,
    pub(crate) handle_len: u8,
}

/// A client's address and back channel.
#[derive(Clone)]
pub(crate) struct ClientChannel {
    pub(crate) peer: SocketAddr,
    pub(crate) calls: Arc<BackChannel>,
}
