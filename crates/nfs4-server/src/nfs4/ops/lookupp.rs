//! LOOKUPP (RFC 8881 section 18.14).

use super::*;

impl Compound<'_> {
    pub(crate) async fn lookupp(&mut self) -> Outcome {
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        let parent = self.exports.parent(caller, &directory, may_wait);
        self.cross_to(self.hide_if_wrongsec(parent.map_err(Into::into))?)?;
        // The parent of a mount that may not be crossed can be a directory under a referral.
        match self.current()?.caller.presence {
            FsPresence::Unknown => self.check_referral().await,
            FsPresence::Present | FsPresence::Absent(_) => Ok(()),
        }
    }
}
