//! The operations, each a method of `Compound` in its own file. All minor versions share them.
//!
//! Each file takes the imports below with `use super::*`. Where the export or the state manager has
//! a type of the same name as the wire's, a name that is imported singly wins.
//!
//! PUTPUBFH is in `putrootfh.rs`. A new operation also needs an arm in `compound/dispatch.rs`.

mod access;
mod allocate;
mod backchannel_ctl;
mod bind_conn_to_session;
mod clone;
mod close;
mod commit;
mod copy;
mod create;
mod create_session;
mod deallocate;
mod delegreturn;
mod destroy_clientid;
mod destroy_session;
mod exchange_id;
mod free_stateid;
mod get_dir_delegation;
mod getattr;
mod getfh;
mod getxattr;
mod io_advise;
mod link;
mod listxattrs;
mod lock;
mod lockt;
mod locku;
mod lookup;
mod lookupp;
mod nverify;
mod offload_cancel;
mod offload_status;
mod open;
mod open_confirm;
mod open_downgrade;
mod putfh;
mod putrootfh;
mod read;
mod read_plus;
mod readdir;
mod readlink;
mod reclaim_complete;
mod release_lockowner;
mod remove;
mod removexattr;
mod rename;
mod renew;
mod restorefh;
mod savefh;
mod secinfo;
mod secinfo_no_name;
mod seek;
mod sequence;
mod setattr;
mod setclientid;
mod setclientid_confirm;
mod setxattr;
mod test_stateid;
mod verify;
mod write;

use nfs4_export::{
    ExportCaller, Exports, FileType, Flush, FsPresence, Handle, MayWait, Name, Node,
};
use nfs4_state::{ClientId, LockKind, Modes, Range, SessionId};
use nfs4_wire::*;

use super::attributes;
use super::compound::{Compound, Precondition};
use crate::request::{Failure, Outcome, require};
use crate::state::{ClientChannel, ServerHost, convert, descriptors};

/// The export locks a directory around each change, so its change info is always atomic.
fn change_info(change: nfs4_export::ChangeInfo) -> ChangeInfo {
    ChangeInfo {
        atomic: true,
        before: change.before,
        after: change.after,
    }
}
