//! FREE_STATEID (RFC 8881 section 18.38).

use super::*;

impl Compound<'_> {
    pub(crate) fn free_stateid(&mut self, args: &FreeStateIdArgs) -> Outcome {
        let stateid = match self.handles.try_current() {
            Some(_) => self.stateid(args.stateid)?,
            None => convert::from_wire(args.stateid),
        };
        Ok(self.state.free_stateid(self.sequencing.slot()?, stateid)?)
    }
}
