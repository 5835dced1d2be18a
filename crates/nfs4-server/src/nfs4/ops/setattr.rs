//! SETATTR (RFC 8881 section 18.30).

use nfs4_export::{Applied, NewAttributes, Rights};
use nfs4_state::IoPermit;

use super::*;
use crate::nfs4::attributes::{DELEGATED_TIMES, delegated_times};

impl<'a> Compound<'a> {
    pub(crate) async fn setattr(&mut self, args: SetAttrArgs) -> Outcome {
        self.excuse_times_from_audit(args.attrs.bitmap);
        let (_, node, may_wait) = self.current_on_worker().await?;
        let new = attributes::decode_changes(&args.attrs, self.minor(), &self.idmap)?;
        let mut applied = args.attrs.bitmap & DELEGATED_TIMES;
        if !applied.is_empty() {
            self.set_delegated_times(&args, &node, may_wait).await?;
        }
        if applied.is_empty() || applied != args.attrs.bitmap {
            let set = self.set_attributes(&args, &node, &new, applied, may_wait);
            applied = set.await?;
        }
        self.reply.put(&applied);
        Ok(())
    }

    /// The part of a SETATTR in which a holder hands back the times that it has kept.
    async fn set_delegated_times(
        &self,
        args: &SetAttrArgs,
        node: &Node,
        may_wait: MayWait,
    ) -> Outcome {
        let (current, exports) = (self.current()?, self.exports);
        let given = Attributes::from_fattr(&args.attrs).map_err(|error| error.status())?;
        let [atime, mtime] = delegated_times(&given)?;
        let (slot, stateid) = (self.sequencing.slot()?, self.stateid(args.stateid)?);
        let delegation = self.state.delegations().get(slot, stateid, current.key())?;
        require(delegation.timestamps, Status::BAD_STATEID)?;
        if mtime.is_some() && delegation.kind() == LockKind::Read {
            return Err(Status::OPENMODE.into());
        }
        let file = exports.attributes(node, may_wait.into())?;
        if mtime.is_some_and(|mtime| mtime > file.mtime) {
            let flush = exports.adopt_times(Some(&current.caller), node, atime, mtime, may_wait)?;
            flush.await?;
        } else if atime.is_some_and(|atime| atime > file.atime) {
            // A read moves only atime. Setting it would also move ctime, which an access must not.
            let _ = exports.read(&current.caller, node, 0, 1, may_wait.into());
        }
        Ok(())
    }

    /// Returns the attributes that were set, with those in `already`.
    async fn set_attributes(
        &self,
        args: &SetAttrArgs,
        node: &Node,
        new: &NewAttributes,
        already: Bitmap,
        may_wait: MayWait,
    ) -> Outcome<Bitmap> {
        let (current, state, exports) = (self.current()?, self.state, self.exports);
        let permit = match new.size {
            Some(_) => Some(self.permit_io(node, args.stateid, Modes::WRITE).await?),
            None => None,
        };
        let through_open = permit.as_ref().is_some_and(|it| it.file().is_some());
        let with_open = |permit| convert::with_open(&current.caller, permit);
        let opener = permit.as_ref().map(with_open);
        let caller = opener.as_ref().unwrap_or(&current.caller);
        let stateid = convert::from_wire(args.stateid);
        let changing = self
            .recall_for_change(node, node, Some(stateid), may_wait)
            .await;
        if self.minor() == 0 && !matches!(changing, Ok(Some(_))) {
            self.state.renew_by_stateid(stateid, self.now);
        }
        let changing = changing?;
        let owner = exports.owner_after_taking_rights(caller, node, new, may_wait)?;
        self.protect_opens(owner).await?;
        let set = exports.set_attributes(caller, node, new, through_open, may_wait);
        // The change has been made, so there is nothing to refuse.
        let _ = self.protect_opens(owner).await;
        drop((changing, permit));
        let (key, has_set_mode) = (current.key(), set.applied.contains(Applied::MODE));
        if has_set_mode
            && new.mode.is_some_and(is_program)
            && state.delegations().write_delegation(key).is_some()
        {
            state.recall(key, self.now);
        }
        let applied = attributes::applied_bitmap(set.applied, args.attrs.bitmap) | already;
        let flushed = set.flush.await;
        set.result
            .and(flushed)
            .map_err(|error| Failure::from(error).with_detail(FailureDetail::AttrsSet(applied)))?;
        Ok(applied)
    }

    /// Sees that a change which takes rights away, and leaves the file with this `owner`, costs no
    /// user a reclaim.
    async fn protect_opens(&self, owner: Option<u32>) -> Outcome {
        let Some(owner) = owner else { return Ok(()) };
        let can_always_reclaim = |user| user == owner || user == 0;
        let (state, file) = (self.state, self.current()?.key());
        Ok((state.prepare_to_take_rights(self.requester(), file, can_always_reclaim)).await?)
    }

    /// Recalls other clients' delegations of `file`. A caller who neither owns nor may write
    /// `changed` would fail anyway, and is refused with no recall.
    pub(super) async fn recall_for_change(
        &self,
        file: &Node,
        changed: &Node,
        stateid: Option<nfs4_state::StateId>,
        may_wait: MayWait,
    ) -> Outcome<Option<IoPermit<'a, ServerHost>>> {
        if !matches!(file.file_type(), FileType::Regular | FileType::Directory) {
            return Ok(None);
        }
        let (caller, key) = (&self.current()?.caller, convert::file_key(file.key()));
        require(!caller.options().read_only, Status::ROFS)?;
        let (state, exports) = (self.state, self.exports);
        if state.delegations().is_delegated(key)
            && !exports.acts_as_owner(caller, changed, may_wait)?
        {
            let access = exports.access(caller, changed, Rights::MODIFY, may_wait.into())?;
            let is_own = file.key() == changed.key();
            let refusal = if is_own { Status::PERM } else { Status::ACCESS };
            require(!access.granted.is_empty(), refusal)?;
        }
        let begin = || state.begin_attribute_change(self.requester(), key, stateid);
        let changing = self.retry_deadline().retry_on_delay(key, begin).await?;
        Ok(Some(changing))
    }
}

/// A program is not delegated for writing: the server would keep it open for writing after its last
/// CLOSE, and so keep it from running.
pub(super) fn is_program(mode: u32) -> bool {
    mode & 0o111 != 0
}
