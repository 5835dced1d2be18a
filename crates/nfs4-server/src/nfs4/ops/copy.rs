//! COPY within this server (RFC 7862 section 15.2).

use nfs4_export::CopyEnd;
use nfs4_state::IoPermit;

use super::allocate::require_regular;
use super::*;
use crate::callbacks::Referring;
use crate::nfs4::copies::{CopyRequest, OffloadEnd, Transfer};
use crate::request::CurrentFh;

/// A shorter copy is over too soon to be worth a callback.
const MIN_OFFLOAD_BYTES: u64 = 4 << 20;
/// A synchronous copy holds a slot of its session, so it stops after this much data. The client
/// asks for the rest.
const MAX_SYNCHRONOUS_BYTES: u64 = 64 << 20;

impl Compound<'_> {
    pub(crate) async fn copy(&mut self, args: CopyArgs) -> Outcome {
        require(args.source_servers.is_empty(), Status::NOTSUPP)?;
        let source = self.copy_end(args.source_stateid, args.source_offset, Modes::READ);
        let (source, reading) = source.await?;
        let target = self.copy_end(args.target_stateid, args.target_offset, Modes::WRITE);
        let (target, writing) = target.await?;
        require(source.node.key() != target.node.key(), Status::INVAL)?;
        let may_wait = self.move_to_both(&source, &target).await;
        let exports = self.exports;
        let length = exports.copy_length(&source, &target, args.count, may_wait)?;
        // Each chunk checks this too, but an asynchronous copy would do so only after the reply.
        let intent = convert::intent(Modes::WRITE);
        exports.check_open(&target.caller, &target.node, intent, may_wait.into())?;

        let transfer = Transfer::new(exports, length);
        let may_offload = !args.requirements.synchronous && length >= MIN_OFFLOAD_BYTES;
        let request = may_offload.then(|| self.copy_request(&args).ok()).flatten();
        let (copies, client) = (&self.service.copies, self.sequencing.client_id());
        let mut throttled_nanos = 0;
        let response = match request.and_then(|it| Some((copies.register(client?)?, it))) {
            Some((offload, request)) => copies.start(offload, request, transfer),
            None => {
                self.copy_now(transfer, &mut throttled_nanos, &source, &target, may_wait)
                    .await?
            }
        };
        drop((reading, writing));
        self.throttled_nanos += throttled_nanos;
        let requirements = CopyRequirements {
            consecutive: true,
            synchronous: response.callback_id.is_none(),
        };
        self.reply.put(&CopyResult {
            response,
            requirements,
        });
        Ok(())
    }

    pub(super) async fn move_to_both(&self, source: &CopyEnd, target: &CopyEnd) -> MayWait {
        let [source, target] = [source, target].map(|end| end.node.handle().file_system_index());
        self.task.move_to_both(source, target).await
    }

    /// A copy reads the saved file, and writes the current one.
    fn copied_file(&self, io: Modes) -> Outcome<&CurrentFh> {
        match io {
            Modes::READ => self.handles.saved(),
            _ => self.current(),
        }
    }

    pub(super) async fn copy_end(
        &self,
        stateid: StateId,
        offset: u64,
        io: Modes,
    ) -> Outcome<(CopyEnd, IoPermit<'_, ServerHost>)> {
        let file = self.copied_file(io)?;
        let node = self.disk.node(file).await?;
        require_regular(&node)?;
        let permit = self.permit_io_to(file, &node, stateid, io).await?;
        let caller = convert::with_open(&file.caller, &permit);
        let end = CopyEnd {
            caller,
            node,
            offset,
        };
        Ok((end, permit))
    }

    /// Like WRITE, reports an error only if nothing was copied.
    async fn copy_now(
        &self,
        mut transfer: Transfer,
        throttled_nanos: &mut u64,
        source: &CopyEnd,
        target: &CopyEnd,
        may_wait: MayWait,
    ) -> Outcome<WriteResponse> {
        while !transfer.progress().is_over() && transfer.progress().cost() < MAX_SYNCHRONOUS_BYTES {
            let step = async {
                self.throttle_write(&target.node, transfer.progress().next_bytes())
                    .await?;
                transfer.copy_chunk(self.exports, source, target, may_wait)?;
                let waiting =
                    self.wait_after_copying(source.node.handle(), transfer.last_chunk_bytes());
                *throttled_nanos += waiting.await?;
                Outcome::Ok(())
            };
            match step.await {
                Ok(()) => {}
                Err(failure) if transfer.progress().copied() == 0 => return Err(failure),
                Err(_) => break,
            }
        }
        let (from, to) = (source.node.handle(), target.node.handle());
        let copied = transfer.progress().copied();
        (self.service.metrics).count_copied(copied, from, to, self.origin());
        Ok(transfer.response(Stability::Unstable))
    }

    /// Fails if a stateid cannot be used after this request, such as a write-only open's for
    /// reading.
    fn copy_request(&self, args: &CopyArgs) -> Outcome<CopyRequest> {
        let slot = self.sequencing.slot()?;
        let end = |stateid, offset, io| {
            let file = self.copied_file(io)?;
            let stateid = file.stateid(stateid, self.minor())?;
            let (state, key) = (self.state, file.key());
            state.check_background_io(slot.client_id(), stateid, key, io, self.now)?;
            let permit = state.check_io(slot, stateid, key, io)?;
            Outcome::Ok(OffloadEnd {
                access: permit.access_of(file.caller.uid()),
                handle: file.handle.clone(),
                stateid,
                offset,
            })
        };
        let call = slot.result();
        Ok(CopyRequest {
            sender: self.sender.save(),
            origin: self.origin(),
            source: end(args.source_stateid, args.source_offset, Modes::READ)?,
            target: end(args.target_stateid, args.target_offset, Modes::WRITE)?,
            referring: Referring {
                session: call.session.0,
                slot: call.slot,
                sequence: call.sequence,
            },
        })
    }
}
