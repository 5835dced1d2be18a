//! VERIFY (RFC 8881 section 18.31).

use super::*;

impl Compound<'_> {
    pub(crate) async fn verify(&mut self, args: VerifyArgs) -> Outcome {
        let same = self.has_attributes(&args.attrs).await?;
        Ok(require(same, Status::NOT_SAME)?)
    }

    pub(super) async fn has_attributes(&self, claimed: &Fattr) -> Outcome<bool> {
        let asked = claimed.bitmap;
        if let Some(absent) = self.current()?.absent() {
            let actual = attributes::of_absent(absent, asked, Status::OK);
            let is_available = asked.contains(attr::FS_LOCATIONS) && actual.bitmap == asked;
            require(is_available, Status::MOVED)?;
            require(!asked.contains(attr::RDATTR_ERROR), Status::INVAL)?;
            return Ok(actual.values == claimed.values);
        }
        let supported = attributes::supported_in(self.minor());
        require(asked.is_subset(supported), Status::ATTRNOTSUPP)?;
        let unreadable = attributes::WRITE_ONLY.with(attr::RDATTR_ERROR);
        require(!asked.intersects(unreadable), Status::INVAL)?;
        let it = self.fetch_attributes(asked).await?;
        let source = self.source_of(&it);
        require(!asked.intersects(source.unknown()), Status::ATTRNOTSUPP)?;
        let mut actual = Writer::new();
        source.encode_values(asked, &mut actual);
        Ok(actual.into_bytes() == claimed.values)
    }
}
