//! What an operation on a file needs first: a stateid that permits its I/O, or a pin.

use nfs4_export::{Node, OpenAccess, OpenIntent};
use nfs4_state::{Io, IoPermit};
use nfs4_wire::StateId;

use super::Compound;
use crate::request::{CurrentFh, Outcome, RetryDeadline};
use crate::state::{ServerHost, convert};

impl Compound<'_> {
    pub(crate) async fn permit_io(
        &self,
        target: &CurrentFh,
        node: &Node,
        stateid: StateId,
        io: Io,
    ) -> Outcome<IoPermit<'_, ServerHost>> {
        node.require_regular()?;
        let stateid = target.stateid(stateid, self.minor())?;
        let key = target.key();
        if [nfs4_state::StateId::ANONYMOUS, nfs4_state::StateId::BYPASS].contains(&stateid) {
            let intent = OpenIntent {
                read: io == Io::Read,
                write: io == Io::Write,
                owner_override: true,
            };
            self.check_before_recall(target, node, intent).await?;
        }
        let check = || {
            self.state
                .check_io(self.sequencing.requester(self.now), stateid, key, io)
        };
        let permit = self.retry_deadline().retry_on_delay(key, check).await?;
        if let Some(client) = permit.client_id() {
            node.note_client(client.0);
            node.ensure_open_access(match io {
                Io::Read => OpenAccess::Read,
                Io::Write => OpenAccess::Write,
            });
        }
        Ok(permit)
    }

    /// After a pin was refused: tries to free one, and returns whether to try again.
    pub(crate) async fn wait_for_pin(&self, deadline: &mut RetryDeadline<'_>) -> bool {
        let (pins, peer) = (&self.service.pins, self.connection.peer);
        pins.try_to_free(self.state, peer, self.move_to_current())
            .await
            && deadline.pause().await
    }

    /// Checks permission early, so that a caller who would be refused anyway causes no recall.
    pub(crate) async fn check_before_recall(
        &self,
        target: &CurrentFh,
        node: &Node,
        intent: OpenIntent,
    ) -> Outcome {
        let is_harmless =
            !intent.write && !self.service.write_delegated.may_contain(node.key().inode);
        if is_harmless
            || !self
                .state
                .delegations()
                .is_delegated(convert::file_key(node.key()))
        {
            return Ok(());
        }
        self.disk
            .call(target, |wait| {
                self.exports.check_open(&target.caller, node, intent, wait)
            })
            .await
    }
}
