//! WRITE (RFC 8881 section 18.32).

use futures_lite::FutureExt;

use super::*;

/// Copying this much takes several times as long as a metadata request.
const LONG_WRITE: usize = 128 << 10;

impl Compound<'_> {
    pub(crate) async fn write(&mut self, args: WriteArgs) -> Outcome {
        let set_aside = self.set_write_aside();
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let permit = self.permit_io(&node, args.stateid, Modes::WRITE).await?;
        self.excuse_from_audit(&permit, Modes::WRITE);
        let caller = &convert::with_open(caller, &permit);
        self.throttle_write(&node, args.data.len() as u64).await?;
        let (stability, committed) = match args.stable {
            Stability::Unstable => (nfs4_export::Stability::Unstable, Stability::Unstable),
            _ => (nfs4_export::Stability::Stable, Stability::FileSync),
        };
        let (exports, file_system) = (self.exports, node.handle().file_system_index());
        let long_job = match args.data.len() {
            LONG_WRITE.. => Some(self.task.long_job_permit(file_system).await),
            _ => None,
        };
        let written = exports.write(caller, &node, args.offset, &args.data, stability, may_wait)?;
        drop((long_job, permit, set_aside));
        written.flush.await?;
        self.data_bytes = written.count as u64;
        self.reply.put(&WriteResult {
            count: written.count as u32,
            committed,
            verifier: written.verifier,
        });
        Ok(())
    }

    /// Waits for the turn of a write of `bytes`, and then while the file system has too much unwritten
    /// data. The caller holds its I/O permit, so its client cannot expire meanwhile.
    pub(super) async fn throttle_write(&self, node: &Node, bytes: u64) -> Outcome {
        if self.task.is_beside_light_user() {
            self.exports.expect_short_sync(node);
        }
        if !self.exports.is_paced(node) {
            return Ok(());
        }
        #[cfg(feature = "instruments")]
        if self.service.settings.instruments.rejects_when_congested() {
            return Ok(require(!self.exports.is_congested(node), Status::DELAY)?);
        }
        let file_system = node.handle().file_system_index();
        if self.task.is_light_write(file_system, bytes)
            && self.exports.has_room_for_light_writes(node)
        {
            // The writes that wait make up for it.
            self.exports.take_turn_to_write(node, bytes);
            return Ok(());
        }
        let turn = async {
            let delay = self.exports.take_turn_to_write(node, bytes);
            let sleep = |delay| self.task.sleep(delay);
            self.exports.wait_to_write(node, delay, sleep).await;
        };
        let room = async {
            self.task.in_write_order(file_system, turn).await;
            Ok(())
        };
        let hangup = async {
            self.connection.wait_for_hangup().await;
            Err(Status::DELAY.into())
        };
        Box::pin(room.or(hangup)).await
    }
}
