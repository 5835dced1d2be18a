//! SETATTR (RFC 8881 section 18.30).

use nfs4_export::{Applied, FileType, MayWait, NewAttributes, Node, Rights};
use nfs4_state::{ChangeGuard, FileChange, Io, LockKind};
use nfs4_wire::{Attributes, Bitmap, FailureDetail, SetAttrArgs, Status};

use super::{Compound, Outcome};
use crate::nfs4::attributes::{self, DELEGATED_TIMES, delegated_times};
use crate::request::Failure;
use crate::state::{ServerHost, convert};

impl<'a> Compound<'a> {
    pub(crate) async fn setattr(&mut self, args: SetAttrArgs) -> Outcome {
        let (_, node, may_wait) = self.current_on_worker().await?;
        let new = attributes::decode_changes(&args.attrs, self.minor(), &self.idmap)?;
        let mut applied = args.attrs.bitmap & DELEGATED_TIMES;
        if !applied.is_empty() {
            self.set_delegated_times(&args, &node, may_wait).await?;
        }
        if applied.is_empty() || applied != args.attrs.bitmap {
            applied = self
                .set_attributes(&args, &node, &new, applied, may_wait)
                .await?;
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
        let current = self.current()?;
        let given = Attributes::from_fattr(&args.attrs).map_err(|error| error.status())?;
        let (atime, mtime) = delegated_times(&given)?;
        let delegation = self.state.delegations().get(
            self.sequencing.slot()?,
            self.stateid(args.stateid)?,
            current.key(),
        )?;
        if !delegation.timestamps {
            return Err(Status::BAD_STATEID.into());
        }
        if mtime.is_some() && delegation.kind() == LockKind::Read {
            return Err(Status::OPENMODE.into());
        }
        let file = self.exports.attributes(node, may_wait.into())?;
        if mtime.is_some_and(|mtime| mtime > file.mtime) {
            self.exports
                .adopt_times(Some(&current.caller), node, atime, mtime, may_wait)?
                .await?;
        } else if atime.is_some_and(|atime| atime > file.atime) {
            // Setting atime would also move ctime, which an access must not. A read moves only
            // atime.
            let _ = self
                .exports
                .read(&current.caller, node, 0, 1, may_wait.into());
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
        let current = self.current()?;
        let permit = match new.size {
            Some(_) => Some(
                self.permit_io(current, node, args.stateid, Io::Write)
                    .await?,
            ),
            None => None,
        };
        let through_open = permit
            .as_ref()
            .is_some_and(|permit| permit.file().is_some());
        let opener = permit
            .as_ref()
            .map(|it| convert::with_open(&current.caller, it));
        let caller = opener.as_ref().unwrap_or(&current.caller);
        let change = FileChange::SetAttr(convert::from_wire(args.stateid));
        let changing = self
            .recall_for_attribute_change(node, node, change, may_wait)
            .await?;
        let set = self
            .exports
            .set_attributes(caller, node, new, through_open, may_wait);
        drop((changing, permit));
        if set.applied.contains(Applied::MODE)
            && new.mode.is_some_and(is_program)
            && self
                .state
                .delegations()
                .write_delegation(current.key())
                .is_some()
        {
            self.state.recall(current.key(), self.now);
        }
        let applied = attributes::applied_bitmap(set.applied, args.attrs.bitmap) | already;
        let flushed = set.flush.await;
        set.result
            .and(flushed)
            .map_err(|error| Failure::from(error).with_detail(FailureDetail::AttrsSet(applied)))?;
        Ok(applied)
    }

    /// Recalls other clients' delegations of `file`. A caller who neither owns nor may write
    /// `changed` would fail anyway, and is refused with no recall.
    pub(super) async fn recall_for_attribute_change(
        &self,
        file: &Node,
        changed: &Node,
        change: FileChange,
        may_wait: MayWait,
    ) -> Outcome<Option<ChangeGuard<'a, ServerHost>>> {
        if file.file_type() != FileType::Regular {
            return Ok(None);
        }
        let (caller, key) = (&self.current()?.caller, convert::file_key(file.key()));
        if caller.options().read_only {
            return Err(Status::ROFS.into());
        }
        if self.state.delegations().is_delegated(key)
            && !self.exports.acts_as_owner(caller, changed, may_wait)?
            && self
                .exports
                .access(caller, changed, Rights::MODIFY, may_wait.into())?
                .granted
                .is_empty()
        {
            let is_own = file.key() == changed.key();
            return Err(if is_own { Status::PERM } else { Status::ACCESS }.into());
        }
        let state = self.state;
        Ok(Some(
            self.retry_deadline()
                .retry_on_delay(key, || {
                    state.begin_file_change(self.sequencing.requester(self.now), key, change)
                })
                .await?,
        ))
    }
}

/// A program is not delegated for writing: the server would keep it open for writing after its last
/// CLOSE, and so keep it from running.
pub(super) fn is_program(mode: u32) -> bool {
    mode & 0o111 != 0
}
