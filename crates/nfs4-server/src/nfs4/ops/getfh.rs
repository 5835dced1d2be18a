//! GETFH (RFC 8881 section 18.8).

use super::*;

impl Compound<'_> {
    pub(crate) fn getfh(&mut self) -> Outcome {
        let current = self.handles.current()?;
        self.reply.put_opaque(current.handle.as_bytes());
        Ok(())
    }
}
