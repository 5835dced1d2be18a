//! GET_DIR_DELEGATION (RFC 8881 section 18.39).

use std::sync::Arc;

use super::readdir::VERIFIER;
use super::*;
use crate::state::DelegationData;

impl Compound<'_> {
    /// No notification is offered, so the arguments do not matter.
    pub(crate) async fn get_dir_delegation(&mut self) -> Outcome {
        let directory = self.disk.node(self.current()?).await?;
        require(directory.file_type() == FileType::Directory, Status::NOTDIR)?;
        // As in knfsd, a refusal is never DIRDELEG_UNAVAIL: Linux would fail the GETATTR that follows.
        let Some(stateid) = self.delegate_directory(&directory).await else {
            self.reply.put(&GetDirDelegationResult::Unavailable(false));
            return Ok(());
        };
        let delegation = DirDelegation {
            cookie_verifier: VERIFIER,
            stateid: convert::to_wire(stateid),
            notifications: Bitmap::EMPTY,
            child_attributes: Bitmap::EMPTY,
            directory_attributes: Bitmap::EMPTY,
        };
        self.reply.put(&GetDirDelegationResult::Granted(delegation));
        self.handles.update_current(|it| it.set_stateid(stateid));
        Ok(())
    }

    async fn delegate_directory(&self, directory: &Node) -> Option<nfs4_state::StateId> {
        let (state, exports, handle) = (self.state, self.exports, directory.handle());
        let (caller, slot) = (&self.current().ok()?.caller, self.sequencing.try_slot()?);
        if !exports.can_be_watched(directory) {
            return None;
        }
        let (key, by) = (
            convert::file_key(handle.key()),
            self.opened_by(caller.uid(), handle),
        );
        let offer = state
            .offer_directory_delegation(slot, key, handle, by)
            .ok()?;
        state.file(key)?.handle.get_or_init(|| handle.clone());
        let may_wait = self.disk.move_to(handle).await;
        let watch = exports.watch_directory(caller, directory, may_wait).ok()?;
        let stateid = offer.grant(DelegationData {
            lease: None.into(),
            directory_watch: Some(Arc::new(watch)).into(),
            _mark: None,
            _charge: self.service.pins.charge_delegation(slot.client_id()),
            change: 0,
            timestamps: false,
        })?;
        // A reload that began before the grant has not seen the delegation.
        if self.sender.require_still_admitted(handle, false).is_err() {
            state.recall(key, self.now);
        }
        Some(stateid)
    }
}
