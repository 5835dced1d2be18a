//! Who may open and who may reclaim (RFC 8881 sections 8.4.2 and 18.51).

use crate::sync::Ordering;
use crate::{Caller, Error, Host, Result, Slot, StateManager};

/// On what grounds an OPEN asks for state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// New state.
    New,
    /// State held before the server restarted.
    Reclaim,
}

impl<H: Host> StateManager<H> {
    /// The first step of OPEN, before anything is looked up or created.
    ///
    /// # Errors
    /// [`Error::Grace`] for new state before a 4.1 client's RECLAIM_COMPLETE. [`Error::NoGrace`]
    /// for a reclaim, since no client is on record from an earlier run.
    pub fn admit_open<'a>(&self, caller: impl Into<Caller<'a, H>>, claim: Claim) -> Result<()> {
        let client = caller.into().client();
        let reclaiming = client.uses_sessions() && !client.reclaim_complete.load(Ordering::Acquire);
        match claim {
            Claim::Reclaim => Err(Error::NoGrace),
            Claim::New if reclaiming => Err(Error::Grace),
            Claim::New => Ok(()),
        }
    }

    /// RECLAIM_COMPLETE, for all file systems.
    ///
    /// # Errors
    /// [`Error::CompleteAlready`].
    pub fn reclaim_complete(&self, slot: &Slot<H>) -> Result<()> {
        let already = slot
            .session
            .client
            .reclaim_complete
            .swap(true, Ordering::AcqRel);
        if already {
            Err(Error::CompleteAlready)
        } else {
            Ok(())
        }
    }
}
