//! XDR types, ONC RPC headers and record marking for NFSv4.0, 4.1 and 4.2.
//!
//! This crate is internal to nfs4d and has no stable interface.
//!
//! A request passes through [`record`], then [`rpc`], then [`CompoundHeader`] and one [`Op`] at a
//! time. Decoded opaques and names are slices of the record: copy one that outlives its request,
//! or it keeps the whole receive buffer alive.
//!
//! ```
//! use nfs4_wire::{CompoundArgs, CompoundHeader, Encode, Op, Reader};
//!
//! let request = CompoundArgs::new(0, vec![Op::PutRootFh, Op::GetFh]).to_bytes();
//!
//! let mut reader = Reader::new(request);
//! let header: CompoundHeader = reader.get()?;
//! assert_eq!(header.op_count, 2);
//! assert_eq!(Op::decode_in(header.minor, &mut reader)?, Op::PutRootFh);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[macro_use]
mod xdr;

mod attrs;
mod bitmap;
pub mod callback;
mod compound;
pub mod flags;
mod opcode;
mod ops;
pub mod record;
pub mod rpc;
mod status;
#[cfg(test)]
mod tests;
mod types;

pub use attrs::*;
pub use bitmap::Bitmap;
pub use compound::{CompoundArgs, CompoundHeader, CompoundResult};
pub use opcode::OpCode;
pub use ops::*;
pub use status::Status;
pub use types::*;
pub use xdr::{Decode, DecodeError, Encode, Reader, Segments, Writer};

/// The RPC program number of NFS.
pub const NFS_PROGRAM: u32 = 100_003;
/// The RPC program version that carries every minor version of NFSv4.
pub const NFS_VERSION: u32 = 4;
/// The procedure that does nothing, in both the NFS and the callback program.
pub const PROC_NULL: u32 = 0;
/// COMPOUND, or CB_COMPOUND in the callback program.
pub const PROC_COMPOUND: u32 = 1;
/// The highest minor version whose operations this crate knows.
pub const MAX_MINOR: u32 = 2;
