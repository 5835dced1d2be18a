//! The operations of a COMPOUND, decoded one at a time, and what can be seen of those to come.

use nfs4_wire::{Bitmap, CompoundHeader, Op, OpCode, Reader, StateId, Status, attr};

use super::Failure;

pub(crate) struct Operations<'a> {
    header: &'a CompoundHeader,
    /// Positioned after the running operation.
    reader: &'a mut Reader,
    /// Where in `reader` the running operation begins.
    current_start: usize,
    started: u32,
}

impl<'a> Operations<'a> {
    pub(crate) fn new(header: &'a CompoundHeader, reader: &'a mut Reader) -> Self {
        Self {
            header,
            reader,
            current_start: 0,
            started: 0,
        }
    }

    pub(crate) fn header(&self) -> &CompoundHeader {
        self.header
    }

    /// How many have been started, with the running one.
    pub(crate) fn started(&self) -> u32 {
        self.started
    }

    pub(crate) fn has_next(&self) -> bool {
        self.started < self.header.op_count
    }

    /// Makes the next operation the running one. The error is the opcode of one that is malformed.
    #[inline]
    pub(crate) fn start_next(&mut self) -> Result<Op, OpCode> {
        self.started += 1;
        self.current_start = self.reader.position();
        Op::decode_in(self.header.minor, self.reader).map_err(|bad| bad.opcode)
    }

    /// The running operation, as it was sent.
    pub(crate) fn current_bytes(&self) -> &[u8] {
        &self.reader.record()[self.current_start..self.reader.position()]
    }

    /// The running operation, decoded again.
    pub(crate) fn current(&self) -> Option<Op> {
        let mut reader = Reader::new(self.reader.record().slice(self.current_start..));
        Op::decode_in(self.header.minor, &mut reader).ok()
    }

    /// The operations after the running one, as they were sent.
    pub(crate) fn remaining_bytes(&self) -> &[u8] {
        &self.reader.record()[self.reader.position()..]
    }

    pub(crate) fn request_size(&self) -> usize {
        self.reader.record().len()
    }

    /// The opcode after the running operation's.
    pub(crate) fn next_opcode(&self) -> Option<OpCode> {
        let opcode = OpCode(u32::from_be_bytes(*self.remaining_bytes().first_chunk()?));
        self.has_next().then_some(opcode)
    }

    /// Whether the next operation gives up state of the current file.
    pub(crate) fn releases_state_next(&self) -> bool {
        self.next_opcode().is_some_and(releases_state)
    }

    /// The delegation that the next operation returns.
    pub(crate) fn returned_next(&self) -> Option<StateId> {
        self.next_opcode().filter(|&it| it == OpCode::DELEGRETURN)?;
        match self.ahead().next()? {
            Op::DelegReturn(args) => Some(args.stateid),
            _ => None,
        }
    }

    /// Whether a failure to find the current file may be ignored, because the request goes on only
    /// with GETATTR and a release of state, as Linux's CLOSE does. State must be releasable without
    /// its file.
    pub(crate) fn can_skip_file(&self, failure: &Failure) -> bool {
        matches!(failure.status, Status::STALE | Status::DELAY) && self.leads_to_release()
    }

    /// Whether the request goes on with any GETATTRs, and then a release of state.
    pub(crate) fn leads_to_release(&self) -> bool {
        let mut ahead = self.ahead().map(|op| op.opcode());
        ahead
            .find(|&it| it != OpCode::GETATTR)
            .is_some_and(releases_state)
    }

    /// Whether the rest of the request asks only for the lease time. A client that is recovering
    /// from a restart reclaims nothing until it knows that, so the answer must not wait for the
    /// root's disk.
    pub(crate) fn asks_only_for_lease_time(&self) -> bool {
        let mut ahead = self.ahead();
        let lease_time = Bitmap::of(&[attr::LEASE_TIME]);
        matches!(ahead.next(), Some(Op::GetAttr(args)) if args.request == lease_time)
            && ahead.next().is_none()
    }

    fn ahead(&self) -> impl Iterator<Item = Op> + use<> {
        let (mut reader, minor) = (self.reader.clone(), self.header.minor);
        let left = self.header.op_count - self.started;
        (0..left).map_while(move |_| Op::decode_in(minor, &mut reader).ok())
    }
}

fn releases_state(opcode: OpCode) -> bool {
    matches!(
        opcode,
        OpCode::CLOSE | OpCode::OPEN_DOWNGRADE | OpCode::LOCKU | OpCode::DELEGRETURN
    )
}
