//! READ (RFC 8881 section 18.22).

use nfs4_export::{Data, Spliced};

use super::*;

/// Below this size, copying costs less than moving to a worker and splicing through a pipe.
const MIN_SPLICE_BYTES: usize = 64 << 10;

pub(super) enum Contents {
    Copied(Data),
    Spliced(Spliced),
}

impl Contents {
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Copied(data) => data.bytes.len() as u64,
            Self::Spliced(spliced) => spliced.remaining() as u64,
        }
    }
}

impl Compound<'_> {
    pub(crate) async fn read(&mut self, args: ReadArgs) -> Outcome {
        let contents = self.contents(args.stateid, args.offset, args.count, 0);
        let contents = contents.await?;
        self.data_bytes = contents.bytes();
        match contents {
            Contents::Copied(data) => self.reply.put(&ReadResult {
                eof: data.eof,
                data: data.bytes,
            }),
            Contents::Spliced(spliced) => {
                self.reply.put(&spliced.eof);
                self.reply.put_spliced(spliced);
            }
        }
        Ok(())
    }

    /// `extra_bytes` is how much larger the result is than READ's.
    pub(super) async fn contents(
        &self,
        stateid: StateId,
        offset: u64,
        count: u32,
        extra_bytes: usize,
    ) -> Outcome<Contents> {
        let current = self.current()?;
        let node = self.disk.node(current).await?;
        let permit = self
            .permit_io_to(current, &node, stateid, Modes::READ)
            .await?;
        self.excuse_from_audit(&permit, Modes::READ);
        let caller = &convert::with_open(&current.caller, &permit);
        let (exports, limits) = (self.exports, &self.service.settings.limits);
        let count = limits.payload_bytes().min(count as usize);
        if self.may_splice(count + extra_bytes) && exports.is_read_only_for_all(&node) {
            let (.., may_wait) = self.current_on_worker().await?;
            let client = permit.client_id().or(self.sequencing.client_id());
            let reader = client.map_or(self.connection.peer.port().into(), |it| it.0);
            let spliced = exports.read_spliced(caller, reader, &node, offset, count, may_wait)?;
            if let Some(spliced) = spliced {
                return Ok(Contents::Spliced(spliced));
            }
        }
        let read = |wait| exports.read(caller, &node, offset, count, wait);
        let data = self.disk.call_to_read(current, read).await?;
        Ok(Contents::Copied(data))
    }

    /// Spliced bytes can only end a reply, and cannot be kept for a retry.
    fn may_splice(&self, count: usize) -> bool {
        const AROUND_THE_DATA: usize = 12;
        count >= MIN_SPLICE_BYTES
            && self.operations.next_opcode().is_none()
            && !self.sequencing.caches_reply()
            && self.sender.is_plain()
            && self.reply_space() >= count + AROUND_THE_DATA
    }
}
