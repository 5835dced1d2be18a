//! RPC records that a test reads from or writes to a socket itself.

use std::io::Read;
use std::net::TcpStream;

use bytes::Bytes;
use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth};
use nfs4_wire::{
    CompoundArgs, Encode, NFS_PROGRAM, NFS_VERSION, Op, PROC_COMPOUND, PROC_NULL, record,
};

/// The header of a NULL call with xid 1 and no credentials.
pub fn null_call() -> CallHeader {
    CallHeader {
        xid: 1,
        program: NFS_PROGRAM,
        version: NFS_VERSION,
        procedure: PROC_NULL,
        credential: Credential::None,
        verifier: OpaqueAuth::NONE,
    }
}

/// The record of a 4.0 COMPOUND with xid 1 and no credentials.
pub fn compound_record(ops: Vec<Op>) -> Vec<u8> {
    let mut writer = record::begin();
    writer.put(&CallHeader {
        procedure: PROC_COMPOUND,
        ..null_call()
    });
    writer.put(&CompoundArgs::new(0, ops));
    record::finish(writer).concat()
}

pub fn encoded(value: &impl Encode) -> Vec<u8> {
    value.to_bytes().into()
}

/// The next record, which must come in one fragment, without its mark.
pub fn read_record(mut socket: &TcpStream) -> Option<Bytes> {
    let mut mark = [0; 4];
    socket.read_exact(&mut mark).ok()?;
    let mut message = vec![0; (u32::from_be_bytes(mark) << 1 >> 1) as usize];
    socket.read_exact(&mut message).ok()?;
    Some(message.into())
}

/// A message with its record mark.
pub fn marked(message: &[u8]) -> Vec<u8> {
    [&record::mark(message.len()).to_be_bytes(), message].concat()
}
