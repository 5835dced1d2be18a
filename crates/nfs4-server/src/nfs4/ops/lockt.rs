//! LOCKT (RFC 8881 section 18.11).

use super::lock::{denial, lock_owner};
use super::*;

impl Compound<'_> {
    pub(crate) async fn lockt(&mut self, args: LockTArgs) -> Outcome {
        let current = self.current()?;
        let (node, key) = (self.disk.node(current).await?, current.key());
        node.require_regular()?;
        let range = Range::new(args.offset, args.length)?;
        let kind = convert::lock_kind(args.lock_type.is_write());
        let owner = lock_owner(&args.owner);
        let reader = convert::intent(Modes::READ);
        self.check_before_recall(current, &node, reader).await?;
        let (state, exports) = (self.state, self.exports);
        let test = || state.test_lock(self.requester(), &owner, key, range, kind);
        if let Some(conflict) = self.retry_deadline().retry_on_delay(key, test).await? {
            return Err(denial(conflict.range, conflict.kind, conflict.owner));
        }
        if !state.config().mirror_locks {
            return Ok(());
        }
        let (.., may_wait) = self.current_on_worker().await?;
        let file = state.file(key);
        // Requests for a file whose mirror is slow queue here, and do not occupy all of its file
        // system's workers.
        let _guard = match &file {
            Some(file) if state.is_mirror_slow(file) => state.update_mirror(key).await,
            _ => None,
        };
        let local = exports.test_local_lock(&node, convert::locked_range(range, kind), may_wait)?;
        match local.map(convert::range_and_kind) {
            Some((range, kind)) => Err(denial(range, kind, None)),
            None => Ok(()),
        }
    }
}
