//! TEST_STATEID and FREE_STATEID, and the check of the stateid that I/O carries.

use nfs4_export::Node;
use nfs4_state::{Io, IoPermit};
use nfs4_wire::{FreeStateIdArgs, StateId, Status, TestStateIdArgs};

use crate::compound::{Compound, Outcome, Target};
use crate::host::{self, Host};

impl Compound<'_> {
    pub(super) fn permit_io(
        &self,
        target: &Target,
        node: &Node,
        stateid: StateId,
        io: Io,
    ) -> Outcome<IoPermit<Host>> {
        node.require_regular()?;
        let stateid = target.stateid(stateid, self.minor())?;
        Ok(self
            .state
            .check_io(self.slot.as_ref(), stateid, target.key(), io, self.now)?)
    }

    pub(crate) fn test_stateid(&mut self, args: &TestStateIdArgs) -> Outcome {
        let slot = self.slot()?;
        let test = |&stateid| match self.state.test_stateid(slot, host::from_wire(stateid)) {
            Ok(()) => Status::OK,
            Err(error) => Status(error.code()),
        };
        let statuses: Vec<_> = args.stateids.iter().map(test).collect();
        self.reply.put(&statuses);
        Ok(())
    }

    pub(crate) fn free_stateid(&mut self, args: &FreeStateIdArgs) -> Outcome {
        let stateid = match &self.current {
            Some(_) => self.stateid(args.stateid)?,
            None => host::from_wire(args.stateid),
        };
        Ok(self.state.free_stateid(self.slot()?, stateid)?)
    }
}
