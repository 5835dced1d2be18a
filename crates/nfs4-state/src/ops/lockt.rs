//! LOCKT (RFC 8881 section 18.11).

use super::*;
use crate::lock::LockSpec;

impl<H: Host> StateManager<H> {
    /// LOCKT. A session ignores the client ID in `owner`. The server has to test the locks of local
    /// programs itself.
    ///
    /// # Errors
    /// [`Error::Grace`], or [`Error::Delay`], as while another client's write delegation is
    /// recalled; in 4.0 also [`Error::StaleClientId`] or [`Error::Expired`].
    pub fn test_lock<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        owner: &LockOwner,
        file: FileKey,
        range: Range,
        kind: LockKind,
    ) -> Result<Option<Conflict>> {
        let requester = requester.into();
        let client = requester.client_or(|now| self.clients.pin(owner.client, now))?;
        let now = requester.now();
        self.check_grace(
            Some(&client),
            file,
            Access::Lock(range, kind, &owner.name),
            now,
        )?;
        let Some(file) = self.files.get(file) else {
            return Ok(None);
        };
        let owner = &LockOwner {
            client: client.id,
            name: owner.name.clone(),
        };
        let spec = LockSpec { owner, range, kind };
        loop {
            let conflict = self.resolve_conflicts(now, |it| file.try_test_lock(spec, it, now))?;
            match conflict.as_ref().and_then(Conflict::holder) {
                Some(holder) if self.expire_if_lapsed(&[holder], now)? => {}
                _ => return Ok(conflict),
            }
        }
    }
}
