//! Short ways to write common operations. For the rest, `SomeArgs { .. }.into()` gives an [`Op`].

use bytes::Bytes;
use nfs4_wire::{
    Attributes, Bitmap, CommitArgs, CreateArgs, CreateKind, Fattr, FileHandle, GetAttrArgs,
    LinkArgs, LookupArgs, Op, PutFhArgs, ReadArgs, RemoveArgs, RenameArgs, SetAttrArgs, Stability,
    StateId, WriteArgs,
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

pub fn read(stateid: StateId, offset: u64, count: u32) -> Op {
    ReadArgs {
        stateid,
        offset,
        count,
    }
    .into()
}

pub fn write(stateid: StateId, offset: u64, data: impl Into<Bytes>, stable: Stability) -> Op {
    WriteArgs {
        stateid,
        offset,
        stable,
        data: data.into(),
    }
    .into()
}

/// Commits the whole file.
pub fn commit() -> Op {
    CommitArgs {
        offset: 0,
        count: 0,
    }
    .into()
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
