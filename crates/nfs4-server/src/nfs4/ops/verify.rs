//! VERIFY (RFC 8881 section 18.31).

use nfs4_wire::{Fattr, Status, VerifyArgs, Writer, attr};

use super::{Compound, Outcome};
use crate::nfs4::attributes;

impl Compound<'_> {
    pub(crate) async fn verify(&mut self, args: VerifyArgs) -> Outcome {
        let same = self.has_attributes(&args.attrs).await?;
        Ok(same.then_some(()).ok_or(Status::NOT_SAME)?)
    }

    pub(super) async fn has_attributes(&self, claimed: &Fattr) -> Outcome<bool> {
        if let Some(absent) = self.current()?.absent() {
            let actual = attributes::of_absent(absent, claimed.bitmap, Status::OK);
            if !claimed.bitmap.contains(attr::FS_LOCATIONS) || actual.bitmap != claimed.bitmap {
                return Err(Status::MOVED.into());
            }
            if claimed.bitmap.contains(attr::RDATTR_ERROR) {
                return Err(Status::INVAL.into());
            }
            return Ok(actual.values == claimed.values);
        }
        if !claimed
            .bitmap
            .is_subset(attributes::supported_in(self.minor()))
        {
            return Err(Status::ATTRNOTSUPP.into());
        }
        if claimed
            .bitmap
            .intersects(attributes::WRITE_ONLY.with(attr::RDATTR_ERROR))
        {
            return Err(Status::INVAL.into());
        }
        let it = self.fetch_attributes(claimed.bitmap).await?;
        let attribute_source = self.source_of(&it);
        if claimed.bitmap.intersects(attribute_source.unknown()) {
            return Err(Status::ATTRNOTSUPP.into());
        }
        let mut actual = Writer::new();
        attribute_source.encode_values(claimed.bitmap, &mut actual);
        Ok(actual.into_bytes() == claimed.values)
    }
}
