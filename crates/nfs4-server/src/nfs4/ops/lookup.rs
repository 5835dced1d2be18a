//! LOOKUP, LOOKUPP and READLINK.

use nfs4_export::{Name, Node, Presence};
use nfs4_wire::{LookupArgs, Status};

use crate::nfs4::compound::Compound;
use crate::request::Outcome;

impl Compound<'_> {
    /// Finds an entry of the current directory.
    pub(crate) async fn find(&self, name: &[u8]) -> Outcome<Node> {
        let current = self.current()?;
        let (directory, name) = (self.node(current).await?, Name::new(name)?);
        self.call_export(current, |wait| {
            self.exports.lookup(&current.caller, &directory, name, wait)
        })
        .await
    }

    pub(crate) async fn lookup(&mut self, args: LookupArgs) -> Outcome {
        let node = self.hide_if_wrongsec(self.find(&args.name).await)?;
        self.cross_to(node)
    }

    /// A client with the wrong flavour must not learn which names exist.
    fn hide_if_wrongsec(&self, found: Outcome<Node>) -> Outcome<Node> {
        let is_hidden = self.current()?.needs_other_flavor;
        found.map_err(|failure| {
            if is_hidden {
                Status::WRONGSEC.into()
            } else {
                failure
            }
        })
    }

    pub(crate) async fn lookupp(&mut self) -> Outcome {
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        let parent = self.hide_if_wrongsec(
            self.exports
                .parent(caller, &directory, may_wait)
                .map_err(Into::into),
        )?;
        self.cross_to(parent)?;
        // The way up from a mount that may not be crossed can lead to a directory under a referral.
        match self.current()?.caller.presence {
            Presence::Doubtful => self.check_referral().await,
            Presence::Present | Presence::Absent(_) => Ok(()),
        }
    }

    pub(crate) async fn readlink(&mut self) -> Outcome {
        let (_, link, may_wait) = self.current_on_worker().await?;
        self.reply
            .put_opaque(&self.exports.readlink(&link, may_wait)?);
        Ok(())
    }
}
