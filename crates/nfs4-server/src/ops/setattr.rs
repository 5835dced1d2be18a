//! SETATTR.

use nfs4_state::Io;
use nfs4_wire::{FailureDetail, SetAttrArgs};

use crate::attributes;
use crate::compound::{Compound, Failure, Outcome};

impl Compound<'_> {
    pub(crate) async fn setattr(&mut self, args: SetAttrArgs) -> Outcome {
        let (caller, node) = self.current_on_worker().await?;
        let new = attributes::decode(&args.attrs, self.minor())?;
        let permit = match new.size {
            Some(_) => Some(self.permit_io(self.current()?, &node, args.stateid, Io::Write)?),
            None => None,
        };
        let through_open = permit
            .as_ref()
            .is_some_and(|permit| permit.file().is_some());
        let set = self
            .exports
            .set_attributes(caller, &node, &new, through_open);
        let applied = attributes::applied_bitmap(set.applied, args.attrs.bitmap);
        let flushed = set.flush.await;
        set.result
            .and(flushed)
            .map_err(|error| Failure::from(error).with_detail(FailureDetail::AttrsSet(applied)))?;
        self.reply.put(&applied);
        Ok(())
    }
}
