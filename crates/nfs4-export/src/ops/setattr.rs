//! SETATTR.

use super::write::{clear_setgid, rights_to_write};
use super::*;
use crate::acl::StoredAcl;
use crate::fs::Descriptor;
use rustix::fs::{Gid, Timespec, Timestamps, Uid};

/// The outcome of setting attributes. Some can have been set even if `result` is an error.
#[derive(Debug)]
#[must_use]
pub struct AttributesSet {
    pub result: Result<()>,
    pub applied: Applied,
    pub flush: Flush,
}

impl NewAttributes {
    fn stored_acl(&self, node: &Node) -> Result<Option<StoredAcl>> {
        let for_node = |aces| StoredAcl::for_file(aces, node.file_type(), node);
        self.acl.as_deref().map(for_node).transpose()
    }

    /// The same change as `stat` shows it. Fails if the ACL cannot be stored.
    fn as_seen_locally(&self, node: &Node) -> Result<Self> {
        let mut seen = Self { acl: None, ..*self };
        if let Some(acl) = self.stored_acl(node)? {
            let mode = self.mode.unwrap_or(node.status()?.stx_mode.into());
            seen.mode = Some((mode & 0o7000) | acl.access.mode());
        }
        Ok(seen)
    }

    /// The same without the setuid and setgid bits that the caller may not set.
    fn without_forbidden_bits(&self, caller: &ExportCaller, node: &Node, status: &Statx) -> Self {
        let uid = self.uid.unwrap_or(status.stx_uid);
        let gid = self.gid.unwrap_or(status.stx_gid);
        let forbidden = caller.forbidden_bits(node.file_type(), (uid, gid));
        Self {
            mode: self.mode.map(|mode| mode & !forbidden),
            ..self.clone()
        }
    }

    /// Takes out the times if all are `Now`, which needs only the right to write.
    fn take_server_times(&mut self) -> Option<Self> {
        match (self.atime, self.mtime) {
            (None, None) | (Some(NewTime::At(_)), _) | (_, Some(NewTime::At(_))) => None,
            // Truncating sets mtime anyway.
            (None, _) if self.size.is_some() => None,
            _ => Some(Self {
                atime: self.atime.take(),
                mtime: self.mtime.take(),
                ..Self::default()
            }),
        }
    }

    /// Sets the attributes with this thread's rights. Setting a size needs the file's writer,
    /// and checks no permission.
    pub(super) fn apply(
        &self,
        node: &Node,
        writer: Option<&Descriptor>,
        applied: &mut Applied,
    ) -> Result<()> {
        if let Some(size) = self.size {
            fs::ftruncate(writer.ok_or(Error::Inval)?, size)?;
            *applied |= Applied::SIZE;
        }
        // The owner comes before the mode, since changing it clears the setuid and setgid bits.
        if self.uid.is_some() || self.gid.is_some() {
            let (uid, gid) = (self.uid.map(Uid::from_raw), self.gid.map(Gid::from_raw));
            fs::chownat(node.fd(), c"", uid, gid, AtFlags::EMPTY_PATH)?;
            applied.set(Applied::UID, uid.is_some());
            applied.set(Applied::GID, gid.is_some());
        }
        let acl = self.stored_acl(node)?;
        if let Some(mut mode) = self.mode {
            if acl.is_some() {
                // The ACL decides these bits, so they must let nobody in meanwhile.
                mode = (mode & 0o7000) | (u32::from(node.status()?.stx_mode) & 0o777);
            }
            // A symlink has no mode to set, and knfsd too lets that pass.
            if node.file_type() != FileType::Symlink {
                node.set_mode(Mode::from_raw_mode(mode))?;
            }
            *applied |= Applied::MODE;
        }
        if let Some(acl) = acl {
            acl.store(node)?;
            *applied |= Applied::ACL;
        }
        match (self.atime, self.mtime) {
            (None, None) => return Ok(()),
            // Truncating has set mtime, and only the owner could set it separately.
            (None, Some(NewTime::Now)) if self.size.is_some() => {}
            (atime, mtime) => {
                let times = Timestamps {
                    last_access: timespec(atime),
                    last_modification: timespec(mtime),
                };
                fs::utimensat(node.fd(), c"", &times, AtFlags::EMPTY_PATH)?;
            }
        }
        applied.set(Applied::ATIME, self.atime.is_some());
        applied.set(Applied::MTIME, self.mtime.is_some());
        Ok(())
    }
}

fn timespec(time: Option<NewTime>) -> Timespec {
    let (tv_sec, tv_nsec) = match time {
        None => (0, fs::UTIME_OMIT),
        Some(NewTime::Now) => (0, fs::UTIME_NOW),
        Some(NewTime::At(at)) => (at.seconds, at.nanoseconds as _),
    };
    Timespec { tv_sec, tv_nsec }
}

/// Whether a user other than the owner could lose access.
fn mode_takes_rights(old: u32, new: u32) -> bool {
    // The kernel ignores an ACL while the group has no bits, so its entries would start to count.
    let enables_acl = old & 0o070 == 0 && new & 0o070 != 0 && old & 0o007 != 0;
    old & !new & 0o077 != 0 || enables_acl
}

impl Exports {
    /// The owner that a regular file would have after the change, if the change could take from
    /// another user the right to open the file. `None` too if the caller could not make it.
    ///
    /// Root stands in for an owner whom the file's uid does not identify, and who is thus only
    /// another user.
    pub fn owner_after_taking_rights(
        &self,
        caller: &ExportCaller,
        node: &Node,
        new: &NewAttributes,
        may_wait: MayWait,
    ) -> Result<Option<u32>> {
        may_wait.check();
        let sets_rights = new.mode.or(new.uid).or(new.gid).is_some() || new.acl.is_some();
        if !sets_rights || node.file_type() != FileType::Regular {
            return Ok(None);
        }
        let old = node.status()?;
        let credentials = self.access.credentials();
        let owner = new.uid.unwrap_or(old.stx_uid);
        let is_identified = credentials.identifies_owner(owner);
        // An id that is also shown for unmapped ones can change and look the same.
        let changes_owner = |uid| uid != old.stx_uid || !is_identified;
        let changes_group = |gid| gid != old.stx_gid || Some(gid) == credentials.overflow_gid();
        let old_mode = u32::from(old.stx_mode);
        let restricts = |mode| match is_identified {
            true => mode_takes_rights(old_mode, mode),
            // The rules give such an owner its own bits only while nobody else has them.
            false => (old_mode ^ mode) & 0o777 != 0,
        };
        let takes_rights = new.acl.is_some()
            || new.uid.is_some_and(changes_owner)
            || new.gid.is_some_and(changes_group)
            || new.mode.is_some_and(restricts);
        let may_change = caller.is_root() || caller.owns(node, &old);
        let exempt = if is_identified { owner } else { 0 };
        Ok((takes_rights && may_change).then_some(exempt))
    }

    /// `through_open` says that the caller has the file open for writing, which lets its owner set
    /// the size whatever the mode.
    pub fn set_attributes(
        &self,
        caller: &ExportCaller,
        node: &Node,
        new: &NewAttributes,
        through_open: bool,
        may_wait: MayWait,
    ) -> AttributesSet {
        may_wait.check();
        let mut applied = Applied::empty();
        let result = self.try_to_set(caller, node, new, through_open, &mut applied);
        let flush = match applied.is_empty() {
            true => Flush::ready(),
            false => Flush::of_metadata(caller, &[node]),
        };
        AttributesSet {
            result,
            applied,
            flush,
        }
    }

    fn try_to_set(
        &self,
        caller: &ExportCaller,
        node: &Node,
        asked: &NewAttributes,
        through_open: bool,
        applied: &mut Applied,
    ) -> Result<()> {
        caller.require_writable()?;
        asked.validate()?;
        let status = node.status()?;
        let asked = asked.without_forbidden_bits(caller, node, &status);
        let mut new = asked.clone();
        let is_owner = caller.is_root() || caller.surely_owns(node, &status);
        let server_times = (!is_owner).then(|| new.take_server_times()).flatten();
        if new.size.is_some() {
            node.require_regular()?;
        }
        if new.size.is_some() || server_times.is_some() {
            let needed = rights_to_write(caller, node, &status, through_open);
            self.access.require_rights(caller, node, needed)?;
        }
        let writer = new.size.map(|_| self.cache.writer(node)).transpose()?;

        let _held = new.size.map(|_| node.range_locks().write(0..u64::MAX));
        let _update = node.lock_for_update();
        let _own = OwnChange::of_attributes(node, &asked.as_seen_locally(node)?);
        let mut result = self.apply_for(caller, node, &new, writer.as_deref(), applied);
        if let Some(times) = &server_times {
            result = result.and_then(|()| self.set_server_times(caller, node, times, applied));
        }
        let ignored = *applied == Applied::MODE && node.file_type() == FileType::Symlink;
        if !applied.is_empty() && !ignored {
            node.note_change();
        }
        result
    }

    fn apply_for(
        &self,
        caller: &ExportCaller,
        node: &Node,
        new: &NewAttributes,
        writer: Option<&Descriptor>,
        applied: &mut Applied,
    ) -> Result<()> {
        let need = Need::SetAttributes(node, new);
        self.access.act_for(caller, need, || {
            if new.size.is_some() && caller.needs_rules() {
                clear_setgid(caller, node)?;
            }
            new.apply(node, writer, applied)
        })
    }

    /// For a caller who may write the file but does not own it. knfsd lets it set either time to now,
    /// but `utimensat` only both, so the server uses its own rights.
    fn set_server_times(
        &self,
        caller: &ExportCaller,
        node: &Node,
        times: &NewAttributes,
        applied: &mut Applied,
    ) -> Result<()> {
        match times.apply(node, None, applied) {
            // The server may not set mtime alone either. So set atime too, as a read would.
            Err(Error::Perm | Error::Access) if times.mtime.is_some() => {
                let both = NewAttributes {
                    atime: Some(NewTime::Now),
                    ..times.clone()
                };
                self.apply_for(caller, node, &both, None, &mut Applied::empty())?;
                applied.set(Applied::ATIME, times.atime.is_some());
                *applied |= Applied::MTIME;
                Ok(())
            }
            result => result,
        }
    }
}
