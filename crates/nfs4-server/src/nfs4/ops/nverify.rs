//! NVERIFY (RFC 8881 section 18.15).

use super::*;

impl Compound<'_> {
    pub(crate) async fn nverify(&mut self, args: NVerifyArgs) -> Outcome {
        let same = self.has_attributes(&args.attrs).await?;
        Ok(require(!same, Status::SAME)?)
    }
}
