//! LOCK and LOCKT, as far as local programs are concerned.

use super::*;
use crate::coherence::LocalLocks;
use crate::fs::{LockedRange, conflicting_lock};

impl Exports {
    /// Lets `locks` take read locks on a file, and for `Write` write locks too. It pins the file.
    pub fn prepare_locks(
        &self,
        locks: &LocalLocks,
        node: &Node,
        access: OpenAccess,
        wait: Wait,
    ) -> Result<()> {
        node.require_regular()?;
        // Holding the descriptor keeps a new lease from replacing it again.
        let mut _opened = None;
        while !locks.attach(node, access, wait)? {
            if wait == Wait::Never {
                return Err(Error::WouldBlock);
            }
            _opened = Some(self.cache.descriptor(node, access)?);
        }
        Ok(())
    }

    /// A local program's lock that is in the way of `range`. Clients' locks never count.
    pub fn test_local_lock(
        &self,
        node: &Node,
        range: LockedRange,
        may_wait: MayWait,
    ) -> Result<Option<LockedRange>> {
        may_wait.check();
        node.require_regular()?;
        let mirror = node.descriptors().mirror();
        loop {
            let attached = mirror.descriptor();
            let descriptor = attached.map_or_else(|| self.cache.reader(node), Ok)?;
            let found = conflicting_lock(&descriptor, range).map_err(std::io::Error::from)?;
            // Clients' locks that have moved to another descriptor meanwhile look like local ones.
            if found.is_none() || !mirror.has_moved_from(&descriptor) {
                return Ok(found);
            }
        }
    }
}
