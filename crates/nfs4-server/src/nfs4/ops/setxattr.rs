//! SETXATTR (RFC 8276).

use nfs4_export::XattrMode;

use super::*;

impl Compound<'_> {
    pub(crate) async fn setxattr(&mut self, args: SetXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let mode = match args.option {
            SetXattrOption::EITHER => XattrMode::Either,
            SetXattrOption::CREATE => XattrMode::Create,
            SetXattrOption::REPLACE => XattrMode::Replace,
            _ => return Err(Status::INVAL.into()),
        };
        let changing = self.recall_for_change(&node, &node, None, may_wait).await?;
        let (exports, name, value) = (self.exports, &args.name, &args.value);
        let (change, flush) = exports.set_xattr(caller, &node, name, value, mode, may_wait)?;
        drop(changing);
        flush.await?;
        self.reply.put(&change_info(change));
        Ok(())
    }
}
