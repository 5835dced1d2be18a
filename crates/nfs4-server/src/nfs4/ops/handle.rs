//! PUTFH, PUTROOTFH, GETFH, SAVEFH and RESTOREFH.

use nfs4_export::{Error, Presence, Wait};
use nfs4_wire::{OpCode, PutFhArgs, Status};

use crate::nfs4::compound::Compound;
use crate::request::Outcome;

impl Compound<'_> {
    pub(crate) async fn putfh(&mut self, args: PutFhArgs) -> Outcome {
        self.put_handle(&args.handle)?;
        let found = match self.current()?.caller.presence {
            Presence::Present if !self.releases_state_next() => self.resolve_current().await,
            Presence::Present | Presence::Absent(_) => Ok(()),
            Presence::Doubtful => Box::pin(self.check_referral()).await,
        };
        match found {
            Err(failure) if self.can_skip_file(&failure) => Ok(()),
            // A reclaim cannot wait for a disk. Any other OPEN or LOCK looks for its file again.
            Err(failure)
                if failure.status == Status::DELAY
                    && self.state.in_grace()
                    && matches!(self.current()?.caller.presence, Presence::Present)
                    && matches!(self.next_opcode(), Some(OpCode::OPEN | OpCode::LOCK)) =>
            {
                Ok(())
            }
            found => found,
        }
    }

    pub(crate) async fn putrootfh(&mut self) -> Outcome {
        let (exports, peer) = (self.exports, &self.sender.peer);
        let mut root = exports.root(peer, Wait::Never);
        if root == Err(Error::WouldBlock) {
            let may_wait = self
                .task
                .move_to(exports.pseudo_root().file_system_index())
                .await;
            root = exports.root(peer, may_wait.into());
        }
        match root {
            // One that is not admitted is told so, and not to wait.
            Err(Error::Away) => {
                self.set_current(exports.pseudo_root())?;
                if !self.asks_only_for_lease_time() {
                    return Err(Status::DELAY.into());
                }
            }
            root => self.set_current(root?)?,
        }
        self.resolve_current().await
    }

    pub(crate) fn getfh(&mut self) -> Outcome {
        let current = self.current.as_ref().ok_or(Status::NOFILEHANDLE)?;
        self.reply.put_opaque(current.handle.as_bytes());
        Ok(())
    }

    pub(crate) fn savefh(&mut self) -> Outcome {
        self.saved = Some(self.current()?.clone());
        Ok(())
    }

    pub(crate) fn restorefh(&mut self) -> Outcome {
        if self.saved.is_none() && self.minor() == 0 {
            return Err(Status::RESTOREFH.into());
        }
        self.current = Some(self.saved()?.clone());
        Ok(())
    }
}
