//! GET_DIR_DELEGATION (RFC 8881 section 18.39).

use std::sync::Arc;

use nfs4_export::DirectoryWatch;
use nfs4_state::delegation::DelegationRef;

use super::readdir::VERIFIER;
use super::*;
use crate::state::DelegationData;

/// Enough to empty a full queue of events, however fast others follow.
const MAX_READS: usize = 256;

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
        if exports.is_being_released(directory) {
            return None;
        }
        let may_wait = self.disk.move_to(handle).await;
        let watch = exports.watch_directory(caller, directory, may_wait).ok()?;
        let change = exports.attributes(directory, may_wait.into()).ok()?.change;
        if !(self.service.seen_changes).contains(slot.client_id(), handle.key(), change) {
            return None;
        }
        let stateid = offer.grant(DelegationData {
            lease: None.into(),
            directory_watch: Some(Arc::new(watch)).into(),
            _mark: None,
            _charge: self.service.pins.charge_delegation(slot.client_id()),
            change,
            timestamps: false,
        })?;
        // A reload that began before the grant has not seen the delegation.
        if self.sender.require_still_admitted(handle, false).is_err() {
            state.recall(key, self.now);
        }
        Some(stateid)
    }

    /// The client's delegation of the current file that `stateid` names.
    pub(super) fn own_delegation(
        &self,
        stateid: nfs4_state::StateId,
    ) -> Option<DelegationRef<ServerHost>> {
        let (slot, file) = (self.sequencing.try_slot()?, self.current().ok()?.key());
        self.state.delegations().get(slot, stateid, file).ok()
    }

    /// The change attribute for a directory's GETATTR that a DELEGRETURN follows. Linux would adopt a
    /// later one and keep its cached names, though another of its mounts may have made the change.
    pub(super) fn change_at_grant(&self) -> Option<u64> {
        let stateid = self.stateid(self.operations.returned_next()?).ok()?;
        Some(self.own_delegation(stateid)?.change)
    }

    /// Follows the return, so that the client's next GETATTR shows it any change that it has missed.
    pub(super) async fn end_directory_watch(&self, watch: Arc<DirectoryWatch>) {
        let backend = self.service.backend();
        for _ in (0..MAX_READS).take_while(|_| backend.recall_changed_directories()) {}
        if watch.has_changed() {
            let may_wait = self.disk.move_to(watch.node().handle()).await;
            // The delegation has ended, so there is nothing to refuse.
            let _ = self.exports.advance_change(watch.node(), may_wait);
        }
    }
}
