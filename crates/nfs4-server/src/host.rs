//! What this server keeps in the state manager, and how their types correspond.

use bytes::Bytes;
use nfs4_export::{Node, Pin};
use nfs4_wire::{NetAddr, StateId, Status};
use parking_lot::Mutex;

pub(crate) struct Host;

impl nfs4_state::Host for Host {
    type File = OpenFile;
    type Reply = KeptReply;
    type Channel = Channel;
}

pub(crate) type State = nfs4_state::StateManager<Host>;

/// Attached to a file for as long as it has state.
#[derive(Default)]
pub(crate) struct OpenFile {
    pin: Mutex<Option<Pin>>,
}

impl OpenFile {
    /// Keeps the file usable after its last name is gone.
    pub(crate) fn keep(&self, node: &Node) -> nfs4_export::Result<()> {
        let mut pin = self.pin.lock();
        if pin.is_none() {
            *pin = Some(node.pin()?);
        }
        Ok(())
    }
}

/// A reply that a retry gets again.
#[derive(Clone)]
pub(crate) struct KeptReply {
    pub(crate) status: Status,
    /// Encoded results, then the handle that a 4.0 OPEN made current.
    pub(crate) bytes: Bytes,
    pub(crate) handle_len: u8,
}

/// Where a client takes callbacks.
#[derive(Clone, Default)]
pub(crate) struct Channel {
    pub(crate) address: NetAddr,
}

pub(crate) fn file_key(key: nfs4_export::FileKey) -> nfs4_state::FileKey {
    nfs4_state::FileKey {
        fs: key.file_system,
        inode: key.inode,
        generation: key.generation,
    }
}

pub(crate) fn from_wire(StateId { seqid, other }: StateId) -> nfs4_state::StateId {
    nfs4_state::StateId { seqid, other }
}

pub(crate) fn to_wire(nfs4_state::StateId { seqid, other }: nfs4_state::StateId) -> StateId {
    StateId { seqid, other }
}
