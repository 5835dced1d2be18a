//! LOCKT (RFC 8881 section 18.11).

use nfs4_state::{Modes, Range};
use nfs4_wire::LockTArgs;

use super::lock::{denial, kind, lock_owner};
use super::{Compound, Outcome};
use crate::state::convert;

impl Compound<'_> {
    pub(crate) async fn lockt(&mut self, args: LockTArgs) -> Outcome {
        let current = self.current()?;
        let (node, key) = (self.disk.node(current).await?, current.key());
        node.require_regular()?;
        let (range, kind) = (Range::new(args.offset, args.length)?, kind(args.lock_type));
        let owner = lock_owner(&args.owner);
        let reader = convert::intent(Modes::READ);
        self.check_before_recall(current, &node, reader).await?;
        let test = || {
            self.state.test_lock(
                self.sequencing.requester(self.now),
                &owner,
                key,
                range,
                kind,
            )
        };
        if let Some(conflict) = self.retry_deadline().retry_on_delay(key, test).await? {
            return Err(denial(conflict.range, conflict.kind, conflict.owner));
        }
        if !self.state.config().mirror_locks {
            return Ok(());
        }
        let (.., may_wait) = self.current_on_worker().await?;
        let file = self.state.file(key);
        // Requests for a file whose mirror is slow queue here, and do not occupy all of its file
        // system's workers.
        let _guard = match file
            .as_ref()
            .is_some_and(|it| self.state.mirror().is_slow(it))
        {
            true => self.state.mirror().update(key).await,
            false => None,
        };
        let own = file.as_ref().map(|file| &file.locks);
        match self.exports.test_local_lock(
            own,
            &node,
            convert::locked_range(range, kind),
            may_wait,
        )? {
            Some(local) => {
                let (range, kind) = convert::range_and_kind(local);
                Err(denial(range, kind, None))
            }
            None => Ok(()),
        }
    }
}
