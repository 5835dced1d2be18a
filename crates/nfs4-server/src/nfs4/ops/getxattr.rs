//! GETXATTR (RFC 8276).

use super::*;

impl Compound<'_> {
    pub(crate) async fn getxattr(&mut self, args: GetXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let value = self.exports.get_xattr(caller, &node, &args.name, may_wait);
        let value = value?.into();
        self.reply.put(&GetXattrResult { value });
        Ok(())
    }
}
