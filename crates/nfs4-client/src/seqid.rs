//! The seqid that orders a 4.0 owner's requests. Sessions ignore it.

use nfs4_wire::{CompoundResult, OpCode, Status};

/// The failures that do not use up a seqid (RFC 7530 section 9.1.7).
const UNCOUNTED: [Status; 8] = [
    Status::STALE_CLIENTID,
    Status::STALE_STATEID,
    Status::BAD_STATEID,
    Status::BAD_SEQID,
    Status::BADXDR,
    Status::RESOURCE,
    Status::NOFILEHANDLE,
    Status::MOVED,
];

/// Advances `seqid` if the server reached the operation that carried it, and counted it.
pub(crate) fn advance(seqid: &mut u32, opcode: OpCode, compound: &CompoundResult) {
    let mut results = compound.results.iter();
    let result = results.find(|result| result.opcode() == opcode);
    if result.is_some_and(|result| !UNCOUNTED.contains(&result.status())) {
        // Zero is skipped on wrapping (RFC 7530 section 9.1.3).
        *seqid = seqid.checked_add(1).unwrap_or(1);
    }
}
