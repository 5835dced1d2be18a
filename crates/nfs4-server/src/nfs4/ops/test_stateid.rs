//! TEST_STATEID (RFC 8881 section 18.48).

use super::*;

impl Compound<'_> {
    pub(crate) fn test_stateid(&mut self, args: &TestStateIdArgs) -> Outcome {
        let slot = self.sequencing.slot()?;
        let test = |&stateid| match self.state.test_stateid(slot, convert::from_wire(stateid)) {
            Ok(()) => Status::OK,
            Err(error) => Status(error.code()),
        };
        let statuses: Vec<_> = args.stateids.iter().map(test).collect();
        self.reply.put(&statuses);
        Ok(())
    }
}
