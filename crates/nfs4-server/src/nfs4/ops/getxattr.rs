//! GETXATTR (RFC 8276).

use nfs4_wire::{GetXattrArgs, GetXattrResult};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn getxattr(&mut self, args: GetXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let value = self
            .exports
            .get_xattr(caller, &node, &args.name, may_wait)?
            .into();
        self.reply.put(&GetXattrResult { value });
        Ok(())
    }
}
