//! CLONE (RFC 7862 section 15.13).

use nfs4_state::Io;
use nfs4_wire::CloneArgs;

use crate::nfs4::compound::Compound;
use crate::request::Outcome;

impl Compound<'_> {
    pub(crate) async fn clone_range(&mut self, args: CloneArgs) -> Outcome {
        let from = (args.source_stateid, args.source_offset);
        let to = (args.target_stateid, args.target_offset);
        let (source, reading) = self.copy_end(self.handles.saved()?, from, Io::Read).await?;
        let (target, writing) = self.copy_end(self.current()?, to, Io::Write).await?;
        let may_wait = self.move_to_both(&source, &target).await;
        let flush = self
            .exports
            .clone_range(&source, &target, args.count, may_wait)?;
        drop((reading, writing));
        Ok(flush.await?)
    }
}
