//! GETFH (RFC 8881 section 18.8).

use nfs4_wire::Status;

use crate::nfs4::compound::Compound;
use crate::request::Outcome;

impl Compound<'_> {
    pub(crate) fn getfh(&mut self) -> Outcome {
        let current = self.current.as_ref().ok_or(Status::NOFILEHANDLE)?;
        self.reply.put_opaque(current.handle.as_bytes());
        Ok(())
    }
}
