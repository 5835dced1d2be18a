//! COMMIT, the write verifier, and holding writers back while too much data is unwritten.

use super::*;
use std::time::Duration;

impl Exports {
    /// Flushes all earlier writes to a file, on an `async` export too. Writes go on meanwhile.
    pub fn commit(&self, node: &Node, wait: Wait) -> Result<Flush> {
        node.require_regular()?;
        node.fs().check_wait(wait)?;
        node.status()?;
        Ok(Flush::of_all_data(node))
    }

    /// Changes at every start and whenever written data may have been lost. For COMMIT, read it
    /// after the flush; a WRITE carries its own.
    pub fn write_verifier(&self) -> [u8; 8] {
        self.context.write_verifier()
    }

    /// Starts a sync of every file that has been written since its last one ended.
    pub fn flush_all(&self) -> Vec<Flush> {
        let is_unsynced = |node: &Node| !node.sync_state().is_idle();
        let unsynced = self.cache.nodes_where(is_unsynced);
        unsynced.iter().map(Flush::of_all_data).collect()
    }

    /// Whether writers to this file's file system have to [wait](Self::wait_to_write).
    pub fn is_congested(&self, node: &Node) -> bool {
        node.fs().throttle().is_congested()
    }

    /// Whether writers to this file's file system have to take turns.
    pub fn is_paced(&self, node: &Node) -> bool {
        node.fs().throttle().is_paced()
    }

    /// Whether a user who writes little may still go ahead of the writers that wait.
    pub fn has_room_for_light_writes(&self, node: &Node) -> bool {
        node.fs().throttle().has_room_for_light_writes()
    }

    /// Keeps the disk's cache from filling for a while, so that another user's sync ends soon.
    pub fn expect_short_sync(&self, node: &Node) {
        node.fs().short_syncs().expect_one();
    }

    /// Gives a write of `bytes` its turn, and returns the delay for [`Self::wait_to_write`].
    pub fn take_turn_to_write(&self, node: &Node, bytes: u64) -> Duration {
        node.fs().throttle().take_turn(bytes)
    }

    /// Waits, without holding a thread, until more may be written to this file's file system: for
    /// `delay` unless the low watermark is reached sooner, and then while it is congested.
    pub async fn wait_to_write<F: Future<Output = ()>>(
        &self,
        node: &Node,
        delay: Duration,
        sleep: impl FnOnce(Duration) -> F,
    ) {
        let throttle = node.fs().throttle();
        if !delay.is_zero() {
            throttle.wait_for_low_watermark_or(sleep(delay)).await;
        }
        throttle.wait_for_room().await;
    }

    /// The bytes that count against the watermarks of this file's file system.
    pub fn unwritten_bytes(&self, node: &Node) -> u64 {
        node.fs().throttle().unwritten()
    }

    /// The same for all file systems together.
    pub fn all_unwritten_bytes(&self) -> u64 {
        let filesystems = self.filesystems.live();
        filesystems.iter().map(|it| it.throttle().unwritten()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{ExportSpec, Options};
    use crate::settings::Settings;
    use crate::threads::{BlockingPool, MayWait};
    use std::sync::{Arc, Barrier, mpsc};

    #[test]
    fn threads_that_all_wait_for_a_sync_make_it_themselves() {
        let (export, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let exports = Exports::new(Settings::new([7; 16], state.path())).unwrap();
        // After a failure, dropping it would wait for ever.
        let exports = std::mem::ManuallyDrop::new(exports);
        let threads = exports.threads();
        threads.refuse_new_threads();
        #[expect(clippy::disallowed_methods, reason = "a test's thread may wait")]
        let may_wait = MayWait::here();
        let spec = ExportSpec::for_loopback(export.path().to_owned(), Options::default());
        assert!(exports.load(&[spec], may_wait).is_empty());
        let root = &exports.served()[0].root;
        let root = exports.resolve(root, Wait::allowed()).unwrap();

        let running = threads.running();
        let (all_taken, (done, outcomes)) = (Arc::new(Barrier::new(running)), mpsc::channel());
        for _ in 0..running {
            let (all_taken, done, root) = (all_taken.clone(), done.clone(), root.clone());
            BlockingPool::for_closures(threads, None, 1).submit(Box::new(move || {
                all_taken.wait();
                done.send(Flush::of_data(&root, 0).wait()).unwrap();
            }));
        }
        for _ in 0..running {
            assert_eq!(outcomes.recv_timeout(Duration::from_secs(60)), Ok(Ok(())));
        }
        drop(std::mem::ManuallyDrop::into_inner(exports));
    }
}
