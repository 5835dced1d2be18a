//! CLONE (RFC 7862 section 15.13).

use super::*;

impl Compound<'_> {
    pub(crate) async fn clone_range(&mut self, args: CloneArgs) -> Outcome {
        let source = self.copy_end(args.source_stateid, args.source_offset, Modes::READ);
        let (source, reading) = source.await?;
        let target = self.copy_end(args.target_stateid, args.target_offset, Modes::WRITE);
        let (target, writing) = target.await?;
        let may_wait = self.move_to_both(&source, &target).await;
        let exports = self.exports;
        let flush = exports.clone_range(&source, &target, args.count, may_wait)?;
        drop((reading, writing));
        Ok(flush.await?)
    }
}
