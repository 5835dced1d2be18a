//! READLINK (RFC 8881 section 18.24).

use super::*;

impl Compound<'_> {
    pub(crate) async fn readlink(&mut self) -> Outcome {
        let (_, link, may_wait) = self.current_on_worker().await?;
        let text = self.exports.readlink(&link, may_wait)?;
        self.reply.put_opaque(&text);
        Ok(())
    }
}
