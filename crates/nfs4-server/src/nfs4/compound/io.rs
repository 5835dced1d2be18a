//! What an operation on a file needs first: a stateid that permits its I/O, or a pin.

use nfs4_export::{Node, OpenIntent};
use nfs4_state::{IoPermit, Modes};
use nfs4_wire::StateId;

use super::Compound;
use crate::request::{CurrentFh, Outcome, RetryDeadline};
use crate::state::{ServerHost, convert};

type Permit<'a> = IoPermit<'a, ServerHost>;

impl Compound<'_> {
    /// Checks that `stateid` permits I/O to the current file, which is `node`.
    pub(crate) async fn permit_io(
        &self,
        node: &Node,
        stateid: StateId,
        access: Modes,
    ) -> Outcome<Permit<'_>> {
        self.permit_io_to(self.current()?, node, stateid, access)
            .await
    }

    pub(crate) async fn permit_io_to(
        &self,
        target: &CurrentFh,
        node: &Node,
        stateid: StateId,
        access: Modes,
    ) -> Outcome<Permit<'_>> {
        node.require_regular()?;
        let stateid = target.stateid(stateid, self.minor())?;
        let key = target.key();

        if [nfs4_state::StateId::ANONYMOUS, nfs4_state::StateId::BYPASS].contains(&stateid) {
            let intent = convert::intent(access);
            self.check_before_recall(target, node, intent).await?;
        }
        let check = || self.state.check_io(self.requester(), stateid, key, access);
        let permit = self.retry_deadline().retry_on_delay(key, check).await?;
        if let Some(client) = permit.client_id() {
            node.note_client(client.0);
            node.ensure_open_access(convert::open_access(access));
        }
        Ok(permit)
    }

    /// After a pin was refused: tries to free one, and returns whether to try again.
    pub(crate) async fn wait_for_pin(&self, deadline: &mut RetryDeadline<'_>) -> bool {
        let (pins, request) = (&self.service.pins, || self.describe());
        let is_freed = pins.try_to_free(self.state, request, self.move_to_current());
        is_freed.await && deadline.pause().await
    }

    /// Checks permission early, so that a caller who would be refused anyway causes no recall.
    pub(crate) async fn check_before_recall(
        &self,
        target: &CurrentFh,
        node: &Node,
        intent: OpenIntent,
    ) -> Outcome {
        let key = convert::file_key(node.key());
        let may_conflict = intent.write || self.service.write_delegated.may_contain(key.inode);
        if may_conflict && self.state.delegations().is_delegated(key) {
            let check = |wait| self.exports.check_open(&target.caller, node, intent, wait);
            self.disk.call(target, check).await?;
        }
        Ok(())
    }
}
