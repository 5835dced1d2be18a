//! SECINFO_NO_NAME (RFC 8881 section 18.45).

use super::*;

impl Compound<'_> {
    pub(crate) async fn secinfo_no_name(&mut self, args: SecInfoNoNameArgs) -> Outcome {
        let current = self.current()?.handle.clone();
        match args.style {
            SecInfoStyle::CURRENT_FH => self.put_flavors(&current),
            SecInfoStyle::PARENT => {
                let (caller, directory, may_wait) = self.current_on_worker().await?;
                let parent = self.exports.parent(caller, &directory, may_wait);
                self.put_flavors_of(parent.map_err(Into::into))
            }
            _ => Err(Status::INVAL.into()),
        }
    }
}
