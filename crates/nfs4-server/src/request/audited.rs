//! What an operation's arguments say, in the words of the audit log.

use nfs4_export::FileType;
use nfs4_wire::flags::share_access;
use nfs4_wire::{
    Attributes, Bitmap, CreateKind, Fattr, Op, OpCode, OpenArgs, OpenClaim, Status, attr,
};

use crate::audit::Line;

/// A SETATTR of nothing else gets no line. Linux sends one after each exclusive create.
const TIMES: Bitmap = Bitmap::of(&[
    attr::TIME_ACCESS_SET,
    attr::TIME_MODIFY_SET,
    attr::TIME_DELEG_ACCESS,
    attr::TIME_DELEG_MODIFY,
]);

const ATTRIBUTE_NAMES: [(u32, &str); 7] = [
    (attr::SIZE, "size"),
    (attr::MODE, "mode"),
    (attr::OWNER, "owner"),
    (attr::OWNER_GROUP, "group"),
    (attr::ACL, "acl"),
    (attr::TIME_ACCESS_SET, "atime"),
    (attr::TIME_MODIFY_SET, "mtime"),
];

#[derive(Default)]
pub(crate) struct Audited<'a> {
    pub(crate) operation: &'static str,
    /// The entry of the current directory. Without it, the line is about the current file.
    pub(crate) name: Option<&'a [u8]>,
    /// A RENAME's entry of the saved directory.
    pub(crate) old_name: Option<&'a [u8]>,
    pub(crate) uses_saved: bool,
    pub(crate) is_read: bool,
    /// Whether it is one of a stream of READs or WRITEs.
    pub(crate) is_io: bool,
    details: Details<'a>,
    /// What a SETATTR had set before it failed.
    applied: Bitmap,
}

#[derive(Default)]
enum Details<'a> {
    #[default]
    None,
    Create(&'a CreateKind),
    CreateFile,
    Open(u32, Option<Existing>),
    Attributes(&'a Fattr),
    Xattr(&'a [u8]),
}

/// What an OPEN does to a file that it has not created.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Existing {
    Kept,
    Truncated,
}

/// The operations that change names, and OPEN, record their own success.
pub(crate) fn is_recorded_at_end(opcode: OpCode, has_succeeded: bool, reads: bool) -> bool {
    match opcode {
        OpCode::OPEN | OpCode::CREATE | OpCode::LINK | OpCode::REMOVE | OpCode::RENAME => {
            !has_succeeded
        }
        OpCode::SETATTR
        | OpCode::SETXATTR
        | OpCode::REMOVEXATTR
        | OpCode::WRITE
        | OpCode::ALLOCATE
        | OpCode::DEALLOCATE
        | OpCode::COPY
        | OpCode::CLONE => true,
        OpCode::READ | OpCode::READ_PLUS | OpCode::READDIR => reads,
        _ => false,
    }
}

pub(crate) fn are_only_times(attributes: Bitmap) -> bool {
    attributes.is_subset(TIMES)
}

/// Whether nothing was decided, and the client sends the operation again, here or elsewhere.
pub(crate) fn asks_for_retry(status: Status) -> bool {
    matches!(
        status,
        Status::DELAY
            | Status::GRACE
            | Status::MOVED
            | Status::RETRY_UNCACHED_REP
            | Status::STALE_CLIENTID
            | Status::STALE_STATEID
            | Status::OLD_STATEID
    )
}

/// The entry of the current directory that an operation is about.
pub(crate) fn entry_name(op: &Op) -> Option<&[u8]> {
    Some(match op {
        Op::Create(args) => &args.name,
        Op::Link(args) => &args.name,
        Op::Lookup(args) => &args.name,
        Op::Open(args) => return opened_name(args),
        Op::Remove(args) => &args.name,
        Op::Rename(args) => &args.new_name,
        Op::SecInfo(args) => &args.name,
        _ => return None,
    })
}

fn opened_name(args: &OpenArgs) -> Option<&[u8]> {
    match &args.claim {
        OpenClaim::Null(name) | OpenClaim::DelegateCur(_, name) | OpenClaim::DelegatePrev(name) => {
            Some(name)
        }
        _ => None,
    }
}

/// A client that removes a file which it has open gives it such a name until the last close.
pub(crate) fn is_silly_name(name: &[u8]) -> bool {
    let is_id = |id: &[u8]| id.len() >= 16 && id.iter().all(u8::is_ascii_hexdigit);
    name.strip_prefix(b".nfs").is_some_and(is_id)
}

pub(crate) fn type_name(file_type: FileType) -> &'static str {
    match file_type {
        FileType::Regular => "file",
        FileType::Directory => "directory",
        FileType::Symlink => "symlink",
        FileType::BlockDevice => "block",
        FileType::CharacterDevice => "character",
        FileType::Socket => "socket",
        FileType::Fifo => "fifo",
    }
}

impl<'a> Audited<'a> {
    pub(crate) fn of(op: &'a Op) -> Option<Self> {
        let (operation, details) = match op {
            Op::Open(args) => return Some(Self::of_open(args, None)),
            Op::Create(args) => ("create", Details::Create(&args.kind)),
            Op::Link(_) => ("link", Details::None),
            Op::Remove(_) => ("remove", Details::None),
            Op::Rename(_) => ("rename", Details::None),
            Op::SetAttr(args) if !are_only_times(args.attrs.bitmap) => {
                ("setattr", Details::Attributes(&args.attrs))
            }
            Op::SetXattr(args) => ("setxattr", Details::Xattr(&args.name)),
            Op::RemoveXattr(args) => ("removexattr", Details::Xattr(&args.name)),
            Op::Allocate(_) => ("allocate", Details::None),
            Op::Deallocate(_) => ("deallocate", Details::None),
            Op::Copy(_) => ("copy", Details::None),
            Op::Clone(_) => ("clone", Details::None),
            Op::Write(_) => ("write", Details::None),
            Op::Read(_) | Op::ReadPlus(_) => ("read", Details::None),
            Op::ReadDir(args) if args.cookie == 0 => ("readdir", Details::None),
            _ => return None,
        };
        Some(Self {
            operation,
            name: entry_name(op),
            old_name: match op {
                Op::Rename(args) => Some(&args.old_name),
                _ => None,
            },
            uses_saved: matches!(op, Op::Link(_) | Op::Rename(_) | Op::Copy(_) | Op::Clone(_)),
            is_read: matches!(op, Op::Read(_) | Op::ReadPlus(_) | Op::ReadDir(_)),
            is_io: matches!(op, Op::Read(_) | Op::ReadPlus(_) | Op::Write(_)),
            details,
            applied: Bitmap::EMPTY,
        })
    }

    pub(crate) fn of_open(args: &'a OpenArgs, existing: Option<Existing>) -> Self {
        let access = args.share_access & share_access::BOTH;
        let creates = args.create.is_some() && existing.is_none();
        let (operation, details) = match args.claim {
            _ if creates => ("create", Details::CreateFile),
            OpenClaim::Previous(_) => ("reclaim", Details::Open(access, existing)),
            _ => ("open", Details::Open(access, existing)),
        };
        Self {
            operation,
            name: opened_name(args),
            is_read: !creates && access == share_access::READ,
            details,
            ..Self::default()
        }
    }

    pub(crate) fn with_applied(self, applied: Bitmap) -> Self {
        Self { applied, ..self }
    }

    pub(crate) fn put_details(&self, line: &mut Line<'_>) {
        match self.details {
            Details::None => {}
            Details::Create(kind) => put_kind(line, kind),
            Details::CreateFile => line.word("type", type_name(FileType::Regular)),
            Details::Open(access, existing) => {
                let access = match access {
                    share_access::READ => "read",
                    share_access::WRITE => "write",
                    _ => "both",
                };
                line.word("access", access);
                if existing == Some(Existing::Truncated) {
                    line.words("attributes", ["size"].into_iter());
                    line.number("size", 0);
                }
            }
            Details::Attributes(attributes) => {
                put_attributes(line, attributes);
                if !self.applied.is_empty() {
                    line.words("applied", names_of(self.applied));
                }
            }
            Details::Xattr(name) => line.text("xattr", name),
        }
    }
}

fn put_kind(line: &mut Line<'_>, kind: &CreateKind) {
    let file_type = match kind {
        CreateKind::Directory => FileType::Directory,
        CreateKind::Symlink(text) => {
            line.text("target", text);
            FileType::Symlink
        }
        CreateKind::Block(_) => FileType::BlockDevice,
        CreateKind::Character(_) => FileType::CharacterDevice,
        CreateKind::Socket => FileType::Socket,
        CreateKind::Fifo => FileType::Fifo,
        CreateKind::Other(_) => return,
    };
    line.word("type", type_name(file_type));
}

fn names_of(attributes: Bitmap) -> impl Iterator<Item = &'static str> {
    let names = ATTRIBUTE_NAMES.into_iter();
    names.filter_map(move |(number, name)| attributes.contains(number).then_some(name))
}

fn put_attributes(line: &mut Line<'_>, asked: &Fattr) {
    line.words("attributes", names_of(asked.bitmap));
    let Ok(given) = Attributes::from_fattr(asked) else {
        return;
    };
    (given.size).inspect(|&size| line.number("size", size));
    (given.mode).inspect(|mode| line.word("mode", &format!("{:04o}", mode & 0o7777)));
    (given.owner).inspect(|owner| line.text("owner", owner));
    (given.owner_group).inspect(|group| line.text("group", group));
}
