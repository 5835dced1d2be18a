//! PUTFH (RFC 8881 section 18.19).

use super::*;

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
        let Err(failure) = found else { return Ok(()) };
        // A reclaim must not wait for an unavailable disk. Any other OPEN or LOCK looks for its
        // file again.
        let next = self.operations.next_opcode();
        let may_be_reclaim = failure.status == Status::DELAY
            && self.state.in_grace()
            && matches!(self.current()?.caller.presence, FsPresence::Present)
            && matches!(next, Some(OpCode::OPEN | OpCode::LOCK));
        match self.operations.can_skip_file(&failure) || may_be_reclaim {
            true => Ok(()),
            false => Err(failure),
        }
    }
}
