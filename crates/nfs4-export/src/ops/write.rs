//! WRITE, and the steps that every change of a file's contents shares. Callers are checked as for
//! READ.

use super::*;
use crate::coherence::OwnWrite;
use std::ops::Range;

/// Whether a write has to be on disk before its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stability {
    Unstable,
    /// Both the data and the file's attributes.
    Stable,
}

#[derive(Debug)]
#[must_use]
pub struct Written {
    /// Less than was given if, say, the disk filled up on the way.
    pub count: usize,
    /// The verifier from before the write. A later verifier could hide the loss of this data.
    pub verifier: [u8; 8],
    pub flush: Flush,
}

impl Exports {
    /// Writes as the caller, so that setuid bits are cleared and reserved blocks stay reserved.
    pub fn write(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        data: &[u8],
        stability: Stability,
        may_wait: MayWait,
    ) -> Result<Written> {
        may_wait.check();
        let length = data.len() as u64;
        self.modify(caller, node, offset, length, stability, |file| {
            Ok(offset..offset + write_fully(file, data, offset)? as u64)
        })
    }

    /// Like `modify`, for a change that no COMMIT will follow and that leaves nothing in the page cache.
    pub(super) fn modify_and_flush(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        change: impl FnOnce(BorrowedFd<'_>) -> rustix::io::Result<()>,
    ) -> Result<Flush> {
        let stability = match caller.options().sync {
            true => Stability::Stable,
            false => Stability::Unstable,
        };
        let change = |file: BorrowedFd<'_>| Ok(change(file).map(|()| offset..offset)?);
        let written = self.modify(caller, node, offset, length, stability, change)?;
        Ok(written.flush)
    }

    /// Makes any change to `length` bytes from `offset` on. `change` runs as the caller, with reads of
    /// those bytes blocked, and returns a range that has all the bytes it has left dirty in the page cache.
    pub(super) fn modify(
        &self,
        caller: &ExportCaller,
        node: &Node,
        offset: u64,
        length: u64,
        stability: Stability,
        change: impl FnOnce(BorrowedFd<'_>) -> Result<Range<u64>>,
    ) -> Result<Written> {
        node.require_regular()?;
        caller.require_writable()?;
        if offset.saturating_add(length) > i64::MAX as u64 {
            return Err(Error::FBig);
        }
        let status = needs_status(caller, node)
            .then(|| node.status())
            .transpose()?;
        let mut unchecked = status.map_or(Access::empty(), |status| {
            rights_to_write(caller, node, &status, true)
        });
        // Opening for writing already affects local programs, so the caller is checked first.
        if caller.needs_rules() || node.descriptors().cached_writer().is_none() {
            self.access.require_rights(caller, node, unchecked)?;
            unchecked = Access::empty();
        }
        let writer = self.cache.writer(node)?;
        let (verifier, failures) = (self.write_verifier(), node.sync_state().failures());
        // Clearing a setuid or setgid bit is a change of attributes.
        let own_change = Mode::from_raw_mode(status.map_or(0, |it| it.stx_mode.into()))
            .intersects(Mode::SUID | Mode::SGID)
            .then(|| OwnChange::of_attributes(node, &NewAttributes::default()));
        let own_write = OwnWrite::to(node);
        let held = node.range_locks().write(offset..offset + length);
        run_hook!(node.fs(), Write { file: node.key() })?;
        let need = Need::Rights(node, unchecked);
        let outcome = self.access.act_for(caller, need, || {
            if let Some(status) = &status {
                (self.access).require_of_thread(caller, node, status, unchecked)?;
            }
            if length != 0 && own_change.is_some() && caller.needs_rules() {
                let _update = node.lock_for_update();
                clear_setgid(caller, node)?;
            }
            Ok(change(writer.as_fd()))
        })?;
        drop((held, own_write, own_change));
        // A change that fails, as on a full disk, may have been made in part.
        if length != 0 {
            node.sync_state().note_write();
            node.note_change();
        }
        let dirty = outcome?;
        let count = (dirty.end - dirty.start) as usize;
        if count != 0 {
            self.cache.count_unwritten(node, dirty);
        }
        let flush = match stability {
            Stability::Unstable => Flush::ready(),
            Stability::Stable => Flush::of_data(node, failures),
        };
        Ok(Written {
            count,
            verifier,
            flush,
        })
    }
}

/// Whether a write depends on the file's attributes. Through an open it needs no check, and cannot find
/// the file stale, and only a lease or a caller under the permission rules cares about setuid bits.
/// Reading the attributes is worth avoiding: it makes the kernel log a new ctime for the write.
fn needs_status(caller: &ExportCaller, node: &Node) -> bool {
    let is_through_open = caller.has_open_for(Access::WRITE_OK) && node.is_open();
    !is_through_open || caller.needs_rules() || node.lease().is_some() || !node.fs().is_local()
}

/// The rights that a caller must have to change a file's contents. `through_open` lets its owner in
/// whatever the mode.
pub(super) fn rights_to_write(
    caller: &ExportCaller,
    node: &Node,
    status: &Statx,
    through_open: bool,
) -> Access {
    let is_open = caller.has_open_for(Access::WRITE_OK);
    match is_open || (through_open && caller.surely_owns(node, status)) {
        true => Access::empty(),
        false => Access::WRITE_OK,
    }
}

/// A write clears setuid, and setgid on a file that its group can run. The kernel keeps any other
/// setgid bit for a member of the group, and the thread can be a member though its caller is not.
pub(super) fn clear_setgid(caller: &ExportCaller, node: &Node) -> Result<()> {
    let status = node.status()?;
    let forbidden = caller.forbidden_bits(FileType::Regular, (caller.uid(), status.stx_gid));
    let mode = Mode::from_raw_mode(status.stx_mode.into());
    if (mode & Mode::SGID).bits() & forbidden != 0 {
        // Only the owner can clear it. It gives no rights until the owner adds group execute.
        let _ = node.set_mode(mode - Mode::SGID);
    }
    Ok(())
}

fn write_fully(file: BorrowedFd<'_>, data: &[u8], offset: u64) -> Result<usize> {
    let mut done = 0;
    while done < data.len() {
        match rustix::io::pwrite(file, &data[done..], offset + done as u64) {
            Err(errno) if done == 0 => return Err(errno.into()),
            // The client sends the rest again, and gets the error then.
            Ok(0) | Err(_) => break,
            Ok(written) => done += written,
        }
    }
    Ok(done)
}
