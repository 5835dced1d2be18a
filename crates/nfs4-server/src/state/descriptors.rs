//! Which descriptors a file's state needs.

use nfs4_export::OpenAccess;
use nfs4_state::FileRef;

use super::pins::FilePins;
use super::{ServerHost, State, convert};

/// The access that a file's state needs of its descriptors. Also releases the pins and the write
/// descriptor that its locks no longer need.
pub(crate) fn needed_access(state: &State, file: nfs4_state::FileKey) -> OpenAccess {
    let Some(file) = state.file(file) else {
        return OpenAccess::None;
    };
    FilePins::unpin_unused(&file);
    let access = convert::open_access(file.access());
    if access != OpenAccess::Write {
        stop_needing_writer(state, &file);
    }
    access
}

pub(crate) fn stop_needing_writer(state: &State, file: &FileRef<ServerHost>) {
    let stop = |held: &mut dyn Iterator<Item = _>| file.stop_needing_writer(held);
    if file.locks.needs_writer() && file.with_few_locked_ranges(stop).is_none() {
        state.request_mirror_update(file.key());
    }
}
