//! READLINK (RFC 8881 section 18.24).

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn readlink(&mut self) -> Outcome {
        let (_, link, may_wait) = self.current_on_worker().await?;
        self.reply
            .put_opaque(&self.exports.readlink(&link, may_wait)?);
        Ok(())
    }
}
