//! DELEGRETURN (RFC 8881 section 18.6).

use nfs4_wire::DelegReturnArgs;

use super::{Compound, Outcome};
use crate::state::descriptors;

impl Compound<'_> {
    pub(crate) async fn delegreturn(&mut self, args: DelegReturnArgs) -> Outcome {
        let (stateid, file) = (self.stateid(args.stateid)?, self.current()?.key());
        // Holding the delegation keeps its kernel lease, so a local program waits until the write
        // descriptor is closed.
        let delegation = self.state.delegations().write_delegation(file);
        self.state
            .return_delegation(self.sequencing.requester(self.now), stateid, file)?;
        let lease = delegation.as_ref().and_then(|it| it.lease.load_full());
        if let Some(lease) = lease.filter(|it| it.is_broken()) {
            let node = lease.node();
            let may_wait = self.disk.move_to(node.handle()).await;
            // After a failure, the sweep closes the descriptor.
            let _ = (self.exports).close_leased_writer(node, may_wait, || {
                descriptors::needed_access(self.state, file)
            });
        }
        drop(delegation);
        self.release_descriptors().await;
        Ok(())
    }
}
