//! ALLOCATE, DEALLOCATE, SEEK and IO_ADVISE.

use nfs4_export::{Advice, Caller, Content, Exports, FileType, Flush, MayWait, Node};
use nfs4_state::Io;
use nfs4_wire::{
    AllocateArgs, Bitmap, ContentType, DeallocateArgs, IoAdviseArgs, IoHint, SeekArgs, SeekResult,
    StateId, Status,
};

use crate::nfs4::compound::Compound;
use crate::request::Outcome;
use crate::state::convert;

/// Unlike READ and WRITE, the changes that 4.2 added have one status for all other types.
pub(super) fn require_regular(node: &Node) -> Outcome {
    match node.file_type() {
        FileType::Regular => Ok(()),
        _ => Err(Status::WRONG_TYPE.into()),
    }
}

impl Compound<'_> {
    pub(crate) async fn allocate(&mut self, args: AllocateArgs) -> Outcome {
        self.change_space(args.stateid, (args.offset, args.length), Exports::allocate)
            .await
    }

    pub(crate) async fn deallocate(&mut self, args: DeallocateArgs) -> Outcome {
        self.change_space(
            args.stateid,
            (args.offset, args.length),
            Exports::deallocate,
        )
        .await
    }

    async fn change_space(
        &self,
        stateid: StateId,
        (offset, length): (u64, u64),
        change: fn(&Exports, &Caller, &Node, u64, u64, MayWait) -> nfs4_export::Result<Flush>,
    ) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        require_regular(&node)?;
        let permit = self
            .permit_io(self.current()?, &node, stateid, Io::Write)
            .await?;
        let flush = change(
            self.exports,
            &convert::with_open(caller, &permit),
            &node,
            offset,
            length,
            may_wait,
        )?;
        drop(permit);
        Ok(flush.await?)
    }

    pub(crate) async fn seek(&mut self, args: SeekArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let wanted = match args.what {
            ContentType::DATA => Content::Data,
            ContentType::HOLE => Content::Hole,
            _ => return Err(Status::UNION_NOTSUPP.into()),
        };
        let permit = self
            .permit_io(self.current()?, &node, args.stateid, Io::Read)
            .await?;
        let found = self.exports.seek(
            &convert::with_open(caller, &permit),
            &node,
            args.offset,
            wanted,
            may_wait,
        )?;
        drop(permit);
        self.reply.put(&SeekResult {
            eof: found.eof,
            offset: found.offset,
        });
        Ok(())
    }

    /// Answers with the hint that was followed.
    pub(crate) async fn io_advise(&mut self, args: IoAdviseArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let permit = self
            .permit_io(self.current()?, &node, args.stateid, Io::Read)
            .await?;
        args.offset.checked_add(args.count).ok_or(Status::INVAL)?;
        let asks = |hint: IoHint| args.hints.contains(hint.0);
        let (followed, advice) = match (asks(IoHint::WILLNEED), asks(IoHint::DONTNEED)) {
            (true, false) => (IoHint::WILLNEED, Some(Advice::WillNeed)),
            (false, true) => (IoHint::DONTNEED, Some(Advice::DontNeed)),
            _ => (IoHint::NORMAL, None),
        };
        if let Some(advice) = advice {
            self.exports.advise(
                &convert::with_open(caller, &permit),
                &node,
                (args.offset, args.count),
                advice,
                may_wait,
            )?;
        }
        drop(permit);
        self.reply.put(&Bitmap::of(&[followed.0]));
        Ok(())
    }
}
