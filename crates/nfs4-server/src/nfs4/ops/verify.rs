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
        let asked = claimed.bitmap;
        if let Some(absent) = self.current()?.absent() {
            let actual = attributes::of_absent(absent, asked, Status::OK);
            if !asked.contains(attr::FS_LOCATIONS) || actual.bitmap != asked {
                return Err(Status::MOVED.into());
            }
            if asked.contains(attr::RDATTR_ERROR) {
                return Err(Status::INVAL.into());
            }
            return Ok(actual.values == claimed.values);
        }
        if !asked.is_subset(attributes::supported_in(self.minor())) {
            return Err(Status::ATTRNOTSUPP.into());
        }
        if asked.intersects(attributes::WRITE_ONLY.with(attr::RDATTR_ERROR)) {
            return Err(Status::INVAL.into());
        }
        let it = self.fetch_attributes(asked).await?;
        let source = self.source_of(&it);
        if asked.intersects(source.unknown()) {
            return Err(Status::ATTRNOTSUPP.into());
        }
        let mut actual = Writer::new();
        source.encode_values(asked, &mut actual);
        Ok(actual.into_bytes() == claimed.values)
    }
}
