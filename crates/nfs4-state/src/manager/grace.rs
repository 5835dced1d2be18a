//! Who may get state and who may reclaim (RFC 8881 sections 8.4.2 and 18.51).

use crate::open::OpenRoom;
use crate::sync::Ordering;
use crate::{Caller, Error, FileKey, Host, OpenOwner, Result, Slot, StateId, StateManager};

/// On what grounds an OPEN asks for state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// New state.
    New,
    /// State held before the server restarted.
    Reclaim,
    /// An open that the client made by itself under this delegation.
    Delegated(StateId),
}

/// Proof that an OPEN may go on to look up or create its file.
pub struct Admission<'a, H: Host> {
    pub(crate) owner: OpenOwner<'a, H>,
    pub(crate) claim: Claim,
    /// The file that it has made, during the grace period.
    pub(crate) created: Option<FileKey>,
    pub(crate) room: Option<OpenRoom<H>>,
}

impl<H: Host> StateManager<H> {
    /// The first step of OPEN, before anything is looked up or created. A client's first one waits
    /// until the client's record is stored. With [`early_grace`](crate::Config::early_grace) it is
    /// [`reserve`](Self::reserve) that decides whether a new open waits for the grace period's end.
    ///
    /// # Errors
    /// For new state [`Error::Grace`], also before a 4.1 client's RECLAIM_COMPLETE. For a reclaim
    /// [`Error::NoGrace`], or [`Error::ReclaimBad`] if the client is not on record.
    /// [`Error::ServerFault`] if the record cannot be stored.
    pub async fn admit_open<'a>(
        &self,
        owner: OpenOwner<'a, H>,
        claim: Claim,
    ) -> Result<Admission<'a, H>> {
        self.admit(owner.caller(), claim).await?;
        Ok(Admission {
            owner,
            claim,
            created: None,
            room: None,
        })
    }

    pub(crate) async fn admit(&self, caller: Caller<'_, H>, claim: Claim) -> Result<()> {
        let client = caller.client();
        let is_routine = claim == Claim::New
            && !self.in_grace()
            && !client.owes_reclaim_complete()
            && client.recorded.load(Ordering::SeqCst);
        if is_routine {
            return Ok(());
        }
        // Boxed, or every OPEN and LOCK would carry room for its waits.
        Box::pin(self.examine_claim(caller, claim)).await
    }

    async fn examine_claim(&self, caller: Caller<'_, H>, claim: Claim) -> Result<()> {
        let client = caller.client();
        match claim {
            // It is judged once its file is known.
            Claim::New if self.in_grace() && self.serves_early(client) => {}
            Claim::New => {
                if self.in_grace() {
                    self.settle_grace(caller.now()).await;
                }
                if self.in_grace() || client.owes_reclaim_complete() {
                    return Err(Error::Grace);
                }
            }
            Claim::Reclaim => {
                self.grace.require_reclaiming()?;
                if client.reclaim_complete.load(Ordering::Acquire) {
                    return Err(Error::NoGrace);
                }
                if !client.may_reclaim.load(Ordering::Acquire) {
                    return Err(Error::ReclaimBad);
                }
                self.grace.note_reclaim(caller.now());
            }
            // The delegation vouches for it, and was admitted itself.
            Claim::Delegated(stateid) => return client.state(stateid).map(drop),
        }
        self.put_on_record(client, claim).await
    }

    /// RECLAIM_COMPLETE, for all file systems. The last one that is awaited ends the grace period.
    ///
    /// # Errors
    /// [`Error::CompleteAlready`].
    pub async fn reclaim_complete(&self, slot: &Slot<H>) -> Result<()> {
        let client = &slot.session.client;
        if client.reclaim_complete.swap(true, Ordering::SeqCst) {
            return Err(Error::CompleteAlready);
        }
        self.grace.note_complete(client);
        self.settle_grace(slot.now).await;
        Ok(())
    }
}
