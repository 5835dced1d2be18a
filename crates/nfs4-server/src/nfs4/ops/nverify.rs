//! NVERIFY (RFC 8881 section 18.15).

use nfs4_wire::{NVerifyArgs, Status};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn nverify(&mut self, args: NVerifyArgs) -> Outcome {
        let same = self.has_attributes(&args.attrs).await?;
        Ok((!same).then_some(()).ok_or(Status::SAME)?)
    }
}
