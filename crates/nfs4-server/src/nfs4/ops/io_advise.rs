//! IO_ADVISE (RFC 7862 section 15.5).

use nfs4_export::Advice;

use super::*;

impl Compound<'_> {
    /// Answers with the hint that was followed.
    pub(crate) async fn io_advise(&mut self, args: IoAdviseArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let permit = self.permit_io(&node, args.stateid, Modes::READ).await?;
        args.offset.checked_add(args.count).ok_or(Status::INVAL)?;
        let asks = |hint: IoHint| args.hints.contains(hint.0);
        let (followed, advice) = match (asks(IoHint::WILLNEED), asks(IoHint::DONTNEED)) {
            (true, false) => (IoHint::WILLNEED, Some(Advice::WillNeed)),
            (false, true) => (IoHint::DONTNEED, Some(Advice::DontNeed)),
            _ => (IoHint::NORMAL, None),
        };
        if let Some(advice) = advice {
            let caller = convert::with_open(caller, &permit);
            (self.exports).advise(&caller, &node, args.offset, args.count, advice, may_wait)?;
        }
        drop(permit);
        self.reply.put(&Bitmap::of(&[followed.0]));
        Ok(())
    }
}
