//! SAVEFH (RFC 8881 section 18.28).

use super::*;

impl Compound<'_> {
    pub(crate) fn savefh(&mut self) -> Outcome {
        self.handles.save()
    }
}
