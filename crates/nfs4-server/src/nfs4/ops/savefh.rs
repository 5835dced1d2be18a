//! SAVEFH (RFC 8881 section 18.28).

use crate::nfs4::compound::Compound;
use crate::request::Outcome;

impl Compound<'_> {
    pub(crate) fn savefh(&mut self) -> Outcome {
        self.handles.save()
    }
}
