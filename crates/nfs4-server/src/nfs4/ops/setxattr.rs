//! SETXATTR (RFC 8276).

use nfs4_export::XattrMode;
use nfs4_state::FileChange;
use nfs4_wire::{SetXattrArgs, SetXattrOption, Status};

use super::{Compound, Outcome, change_info};

impl Compound<'_> {
    pub(crate) async fn setxattr(&mut self, args: SetXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let mode = match args.option {
            SetXattrOption::EITHER => XattrMode::Either,
            SetXattrOption::CREATE => XattrMode::Create,
            SetXattrOption::REPLACE => XattrMode::Replace,
            _ => return Err(Status::INVAL.into()),
        };
        let changing = self
            .recall_for_attribute_change(&node, &node, FileChange::Attributes, may_wait)
            .await?;
        let (change, flush) =
            self.exports
                .set_xattr(caller, &node, &args.name, &args.value, mode, may_wait)?;
        drop(changing);
        flush.await?;
        self.reply.put(&change_info(change));
        Ok(())
    }
}
