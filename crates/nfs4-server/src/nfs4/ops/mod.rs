//! The operations, each a method of `Compound`. All minor versions share them.

mod access;
mod client_id;
mod close;
mod copy;
mod create;
mod delegated_attributes;
mod delegation;
mod entries;
mod getattr;
mod handle;
mod lock;
mod lookup;
mod open;
mod read;
mod read_plus;
mod readdir;
mod secinfo;
mod sequence;
mod session;
mod setattr;
mod space;
mod stateid;
mod write;
mod xattr;

/// The export locks a directory around each change, so its change info is always atomic.
fn change_info(change: nfs4_export::ChangeInfo) -> nfs4_wire::ChangeInfo {
    nfs4_wire::ChangeInfo {
        atomic: true,
        before: change.before,
        after: change.after,
    }
}
