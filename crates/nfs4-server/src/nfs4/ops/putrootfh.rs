//! PUTROOTFH and PUTPUBFH (RFC 8881 sections 18.21 and 18.20).

use nfs4_export::{Error, Wait};

use super::*;

impl Compound<'_> {
    pub(crate) async fn putrootfh(&mut self) -> Outcome {
        let (exports, peer) = (self.exports, self.sender.peer());
        let mut root = exports.root(peer, Wait::Never);
        if root == Err(Error::WouldBlock) {
            let may_wait = self.task.move_to(exports.pseudo_fs_index()).await;
            root = exports.root(peer, may_wait.into());
        }
        match root {
            // A sender that is not admitted gets that error, and not DELAY.
            Err(Error::Unavailable) => {
                self.set_current(exports.pseudo_root())?;
                require(self.operations.asks_only_for_lease_time(), Status::DELAY)?;
            }
            root => self.set_current(root?)?,
        }
        self.resolve_current().await
    }
}
