//! The COMPOUND procedure's arguments and results.

use bytes::Bytes;

use crate::{Decode, DecodeError, Encode, Op, OpFailure, OpResult, Reader, Status, Writer};

xdr_struct! {
    /// What precedes the operations. A server reads this, then calls [`Op::decode_in`] for each.
    pub struct CompoundHeader {
        pub tag: Bytes,
        pub minor: u32,
        /// The client's claim: fewer may follow.
        pub op_count: u32,
    }

    /// A whole reply.
    pub struct CompoundResult {
        pub status: Status,
        pub tag: Bytes,
        pub results: Vec<OpResult>,
    }
}

/// A whole request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CompoundArgs {
    pub tag: Bytes,
    pub minor: u32,
    pub ops: Vec<Op>,
}

impl CompoundArgs {
    /// A request with an empty tag.
    pub fn new(minor: u32, ops: Vec<Op>) -> Self {
        Self {
            tag: Bytes::new(),
            minor,
            ops,
        }
    }
}

impl Encode for CompoundArgs {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.tag);
        writer.put(&self.minor);
        writer.put(&self.ops);
    }
}

impl Decode for CompoundArgs {
    /// Stops after an operation that [ends decoding](Op::ends_decoding).
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let CompoundHeader {
            tag,
            minor,
            op_count,
        } = reader.get()?;
        let ops = decode_ops(reader, op_count, Op::ends_decoding)?;
        Ok(Self { tag, minor, ops })
    }
}

pub(crate) fn decode_ops<O: Decode>(
    reader: &mut Reader,
    count: u32,
    ends_decoding: fn(&O) -> bool,
) -> Result<Vec<O>, DecodeError> {
    let mut ops = Vec::new();
    while ops.len() < count as usize && !ops.last().is_some_and(ends_decoding) {
        ops.push(reader.get()?);
    }
    Ok(ops)
}

impl CompoundResult {
    /// The operation that ended the COMPOUND by failing.
    pub fn failure(&self) -> Option<&OpFailure> {
        match self.results.last()? {
            OpResult::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}
