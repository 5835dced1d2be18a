//! DELEGRETURN (RFC 8881 section 18.6).

use super::*;

impl Compound<'_> {
    pub(crate) async fn delegreturn(&mut self, args: DelegReturnArgs) -> Outcome {
        let (state, exports) = (self.state, self.exports);
        let (stateid, file) = (self.stateid(args.stateid)?, self.current()?.key());
        // Holding the delegation keeps its kernel lease, so a local program waits until the write
        // descriptor is closed.
        let delegation = state.delegations().write_delegation(file);
        let for_reading = (delegation.is_none().then(|| self.own_delegation(stateid))).flatten();
        let watch = for_reading.and_then(|it| it.directory_watch.load_full());
        let returned = state.return_delegation(self.requester(), stateid, file);
        if returned == Err(nfs4_state::Error::StaleStateId) {
            // Linux takes this for a success, and does not learn of the restart.
            state.note_stale_release(stateid, file, None);
        }
        returned?;
        if let Some(watch) = watch {
            Box::pin(self.end_directory_watch(watch)).await;
        }
        let lease = delegation.as_ref().and_then(|it| it.lease.load_full());
        if let Some(lease) = lease.filter(|it| it.is_broken()) {
            let node = lease.node();
            let may_wait = self.disk.move_to(node.handle()).await;
            let needed = || descriptors::needed_access(state, file);
            // After a failure, the sweep closes the descriptor.
            let _ = exports.close_leased_writer(node, may_wait, needed);
        }
        drop(delegation);
        self.release_descriptors().await;
        Ok(())
    }
}
