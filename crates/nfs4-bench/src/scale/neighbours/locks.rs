//! LOCK operations for the neighbours that build their own COMPOUNDs.

use nfs4_client::Client;
use nfs4_wire::{LockArgs, LockType, Locker, NewLockOwner, Op, StateId};

/// A client's first LOCK in the current file, of one byte.
pub(super) fn first_lock(client: &Client, open_stateid: StateId) -> Op {
    let locker = Locker::New(NewLockOwner {
        open_seqid: 0,
        open_stateid,
        lock_seqid: 0,
        owner: client.state_owner("neighbour"),
    });
    lock(locker, 0)
}

pub(super) fn lock(locker: Locker, offset: u64) -> Op {
    Op::from(LockArgs {
        lock_type: LockType::Write,
        reclaim: false,
        offset,
        length: 1,
        locker,
    })
}
