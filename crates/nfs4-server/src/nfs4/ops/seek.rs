//! SEEK (RFC 7862 section 15.11).

use nfs4_export::Content;

use super::*;

impl Compound<'_> {
    pub(crate) async fn seek(&mut self, args: SeekArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let wanted = match args.what {
            ContentType::DATA => Content::Data,
            ContentType::HOLE => Content::Hole,
            _ => return Err(Status::UNION_NOTSUPP.into()),
        };
        let permit = self.permit_io(&node, args.stateid, Modes::READ).await?;
        let (exports, caller) = (self.exports, convert::with_open(caller, &permit));
        let found = exports.seek(&caller, &node, args.offset, wanted, may_wait)?;
        drop((caller, permit));
        self.reply.put(&SeekResult {
            eof: found.eof,
            offset: found.offset,
        });
        Ok(())
    }
}
