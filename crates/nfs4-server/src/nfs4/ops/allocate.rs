//! ALLOCATE (RFC 7862 section 15.1).

use super::*;

/// Unlike READ and WRITE, the operations that 4.2 added answer WRONG_TYPE for every other file
/// type.
pub(super) fn require_regular(node: &Node) -> Result<(), Status> {
    require(node.file_type() == FileType::Regular, Status::WRONG_TYPE)
}

impl Compound<'_> {
    pub(crate) async fn allocate(&mut self, args: AllocateArgs) -> Outcome {
        self.change_space(args.stateid, args.offset, args.length, Exports::allocate)
            .await
    }

    pub(super) async fn change_space(
        &self,
        stateid: StateId,
        offset: u64,
        length: u64,
        change: fn(&Exports, &ExportCaller, &Node, u64, u64, MayWait) -> nfs4_export::Result<Flush>,
    ) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        require_regular(&node)?;
        let permit = self.permit_io(&node, stateid, Modes::WRITE).await?;
        let caller = convert::with_open(caller, &permit);
        let flush = change(self.exports, &caller, &node, offset, length, may_wait)?;
        drop((caller, permit));
        Ok(flush.await?)
    }
}
