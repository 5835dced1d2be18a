//! DEALLOCATE (RFC 7862 section 15.4).

use super::*;

impl Compound<'_> {
    pub(crate) async fn deallocate(&mut self, args: DeallocateArgs) -> Outcome {
        self.change_space(args.stateid, args.offset, args.length, Exports::deallocate)
            .await
    }
}
