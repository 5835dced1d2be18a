//! PUTFH (RFC 8881 section 18.19).

use nfs4_export::FsPresence;
use nfs4_wire::{OpCode, PutFhArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn putfh(&mut self, args: PutFhArgs) -> Outcome {
        self.put_handle(&args.handle)?;
        let found = match self.current()?.caller.presence {
            FsPresence::Present if !self.operations.releases_state_next() => {
                self.resolve_current().await
            }
            FsPresence::Present | FsPresence::Absent(_) => Ok(()),
            FsPresence::Unknown => Box::pin(self.check_referral()).await,
        };
        match found {
            Err(failure) if self.operations.can_skip_file(&failure) => Ok(()),
            // A reclaim must not wait for an unavailable disk. Any other OPEN or LOCK looks for its
            // file again.
            Err(failure)
                if failure.status == Status::DELAY
                    && self.state.in_grace()
                    && matches!(self.current()?.caller.presence, FsPresence::Present)
                    && matches!(
                        self.operations.next_opcode(),
                        Some(OpCode::OPEN | OpCode::LOCK)
                    ) =>
            {
                Ok(())
            }
            found => found,
        }
    }
}
