//! Looking up, listing and changing the names in a directory.

use bytes::Bytes;

use crate::{
    Bitmap, ChangeInfo, Decode, DecodeError, Device, Encode, Fattr, FileType, Reader, Verifier,
    Writer,
};

xdr_struct! {
    pub struct LookupArgs {
        pub name: Bytes,
    }

    pub struct CreateArgs {
        pub kind: CreateKind,
        pub name: Bytes,
        pub attrs: Fattr,
    }

    pub struct CreateResult {
        pub change_info: ChangeInfo,
        pub attrs_set: Bitmap,
    }

    pub struct LinkArgs {
        pub name: Bytes,
    }

    pub struct LinkResult {
        pub change_info: ChangeInfo,
    }

    pub struct RemoveArgs {
        pub name: Bytes,
    }

    pub struct RemoveResult {
        pub change_info: ChangeInfo,
    }

    pub struct RenameArgs {
        pub old_name: Bytes,
        pub new_name: Bytes,
    }

    pub struct RenameResult {
        pub source: ChangeInfo,
        pub target: ChangeInfo,
    }

    pub struct ReadDirArgs {
        pub cookie: u64,
        pub verifier: Verifier,
        pub dir_count: u32,
        pub max_count: u32,
        pub request: Bitmap,
    }

    pub struct DirEntry {
        pub cookie: u64,
        pub name: Bytes,
        pub attrs: Fattr,
    }
}

/// What CREATE makes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CreateKind {
    Directory,
    Symlink(Bytes),
    Block(Device),
    Character(Device),
    Socket,
    Fifo,
    /// Any other type, regular files included. The server answers BADTYPE.
    Other(FileType),
}

impl CreateKind {
    pub fn file_type(&self) -> FileType {
        match self {
            Self::Directory => FileType::DIRECTORY,
            Self::Symlink(_) => FileType::SYMLINK,
            Self::Block(_) => FileType::BLOCK,
            Self::Character(_) => FileType::CHARACTER,
            Self::Socket => FileType::SOCKET,
            Self::Fifo => FileType::FIFO,
            Self::Other(file_type) => *file_type,
        }
    }
}

impl Encode for CreateKind {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.file_type());
        match self {
            Self::Symlink(target) => writer.put(target),
            Self::Block(device) | Self::Character(device) => writer.put(device),
            Self::Directory | Self::Socket | Self::Fifo | Self::Other(_) => {}
        }
    }
}

impl Decode for CreateKind {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(match reader.get()? {
            FileType::DIRECTORY => Self::Directory,
            FileType::SYMLINK => Self::Symlink(reader.get()?),
            FileType::BLOCK => Self::Block(reader.get()?),
            FileType::CHARACTER => Self::Character(reader.get()?),
            FileType::SOCKET => Self::Socket,
            FileType::FIFO => Self::Fifo,
            other => Self::Other(other),
        })
    }
}

/// One page of a directory.
///
/// The entries travel as a linked list: `true` before each, and `false` after the last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReadDirResult {
    pub verifier: Verifier,
    pub entries: Vec<DirEntry>,
    pub eof: bool,
}

impl Encode for ReadDirResult {
    fn encode(&self, writer: &mut Writer) {
        writer.put(&self.verifier);
        for entry in &self.entries {
            writer.put(&Some(entry));
        }
        writer.put(&None::<DirEntry>);
        writer.put(&self.eof);
    }
}

impl Decode for ReadDirResult {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let verifier = reader.get()?;
        let mut entries = Vec::new();
        while let Some(entry) = reader.get()? {
            entries.push(entry);
        }
        Ok(Self {
            verifier,
            entries,
            eof: reader.get()?,
        })
    }
}
