//! Short ways to write common operations. For the rest, `SomeArgs { .. }.into()` gives an [`Op`].

use bytes::Bytes;
use nfs4_wire::{
    Attributes, Bitmap, CloseArgs, CommitArgs, CreateArgs, CreateKind, Fattr, FileHandle,
    GetAttrArgs, LinkArgs, LookupArgs, Op, PutFhArgs, ReadArgs, ReadDirArgs, RemoveArgs,
    RenameArgs, SetAttrArgs, Stability, StateId, Verifier, WriteArgs,
};

pub fn put_fh(handle: &FileHandle) -> Op {
    let handle = handle.clone();
    PutFhArgs { handle }.into()
}

pub fn lookup(name: impl AsRef<[u8]>) -> Op {
    LookupArgs { name: owned(name) }.into()
}

/// Takes the numbers in [`nfs4_wire::attr`].
pub fn getattr(attrs: &[u32]) -> Op {
    let request = Bitmap::of(attrs);
    GetAttrArgs { request }.into()
}

pub fn setattr(stateid: StateId, attributes: &Attributes) -> Op {
    let attrs = attributes.to_fattr();
    SetAttrArgs { stateid, attrs }.into()
}

pub fn create(name: impl AsRef<[u8]>, kind: CreateKind, attrs: Fattr) -> Op {
    let name = owned(name);
    CreateArgs { kind, name, attrs }.into()
}

pub fn remove(name: impl AsRef<[u8]>) -> Op {
    RemoveArgs { name: owned(name) }.into()
}

pub fn rename(old_name: impl AsRef<[u8]>, new_name: impl AsRef<[u8]>) -> Op {
    let (old_name, new_name) = (owned(old_name), owned(new_name));
    RenameArgs { old_name, new_name }.into()
}

pub fn link(name: impl AsRef<[u8]>) -> Op {
    LinkArgs { name: owned(name) }.into()
}

/// With the seqid 0, which a session ignores.
pub fn close(stateid: StateId) -> Op {
    CloseArgs { seqid: 0, stateid }.into()
}

/// Asks for one page of at most `bytes`.
pub fn readdir(cookie: u64, verifier: Verifier, bytes: u32, request: Bitmap) -> Op {
    Op::from(ReadDirArgs {
        cookie,
        verifier,
        dir_count: bytes,
        max_count: bytes,
        request,
    })
}

pub fn read(stateid: StateId, offset: u64, count: u32) -> Op {
    Op::from(ReadArgs {
        stateid,
        offset,
        count,
    })
}

pub fn write(stateid: StateId, offset: u64, data: impl Into<Bytes>, stable: Stability) -> Op {
    Op::from(WriteArgs {
        stateid,
        offset,
        stable,
        data: data.into(),
    })
}

/// Commits the whole file.
pub fn commit() -> Op {
    Op::from(CommitArgs {
        offset: 0,
        count: 0,
    })
}

/// Attributes that hold only a mode.
pub fn mode(mode: u32) -> Fattr {
    Attributes {
        mode: Some(mode),
        ..Attributes::default()
    }
    .to_fattr()
}

pub(crate) fn owned(name: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(name.as_ref())
}
