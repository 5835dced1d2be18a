//! RESTOREFH (RFC 8881 section 18.27).

use super::*;

impl Compound<'_> {
    pub(crate) fn restorefh(&mut self) -> Outcome {
        if self.handles.saved().is_err() && self.minor() == 0 {
            return Err(Status::RESTOREFH.into());
        }
        self.handles.restore()
    }
}
