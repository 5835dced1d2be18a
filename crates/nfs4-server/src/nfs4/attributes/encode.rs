//! Writing attributes straight into a reply.

use std::path::Path;

use nfs4_export::acl::Ace;
use nfs4_export::{Attributes, FileType, FsLimits, FsUsage, Handle};
use nfs4_wire::attr::*;
use nfs4_wire::flags::fh_expire;
use nfs4_wire::{Bitmap, ChangeAttrType, OpenArguments, OpenWantBit, Status, Writer};

use super::acl::{SUPPORTED_TYPES, put_acl};
use super::locations::fs_locations;
use super::supported::OF_USAGE;
use super::{EXCLUSIVE_CREATE, FsAttributes, IdMapper, supported_in};
use crate::name_service::IdKind;

/// Names are stored as the bytes that came (RFC 8881 section 14.4).
const CONTAINS_NON_UTF8: u32 = 0x1;

const SUPPORTED_OPEN_ARGUMENTS: OpenArguments = OpenArguments {
    share_access: Bitmap::of(&[1, 2, 3]),
    share_deny: Bitmap::of(&[0, 1, 2, 3]),
    share_access_want: Bitmap::of(&[
        OpenWantBit::ANY_DELEG.0,
        OpenWantBit::NO_DELEG.0,
        OpenWantBit::CANCEL.0,
        OpenWantBit::OPEN_XOR_DELEGATION.0,
    ]),
    // All but the two claims of a client that has itself restarted.
    open_claim: Bitmap::of(&[0, 1, 2, 4, 5]),
    create_mode: Bitmap::of(&[0, 1, 2, 3]),
};

/// The values from which one file's attributes are encoded.
pub(crate) struct AttributeSource<'a> {
    pub(crate) minor: u32,
    pub(crate) idmap: &'a IdMapper<'a>,
    pub(crate) delegated_timestamps: bool,
    pub(crate) lease_seconds: u32,
    pub(crate) payload_bytes: usize,
    pub(crate) file: &'a Attributes,
    pub(crate) limits: FsLimits,
    pub(crate) file_system: &'a FsAttributes,
    /// This and the next two are needed only if their attribute is asked for.
    pub(crate) handle: Option<&'a Handle>,
    pub(crate) acl: Option<&'a [Ace]>,
    pub(crate) fs_root: Option<&'a Path>,
}

impl AttributeSource<'_> {
    /// Writes a `fattr4`. `wanted` must be [readable](super::readable).
    pub(crate) fn encode(&self, wanted: Bitmap, out: &mut Writer) {
        let wanted = wanted - self.unknown();
        out.put(&wanted);
        let length_at = out.placeholder();
        self.encode_values(wanted, out);
        out.patch_u32(length_at, (out.position() - length_at - 4) as u32);
    }

    fn open_arguments(&self) -> OpenArguments {
        let mut arguments = SUPPORTED_OPEN_ARGUMENTS;
        if self.delegated_timestamps {
            let wants = &mut arguments.share_access_want;
            wants.insert(OpenWantBit::DELEG_TIMESTAMPS.0);
        }
        arguments
    }

    /// The attributes that this file lacks.
    pub(crate) fn unknown(&self) -> Bitmap {
        let mut unknown = match self.file_system.usage {
            Some(_) => Bitmap::EMPTY,
            None => OF_USAGE,
        };
        if self.file.btime.is_none() {
            unknown.insert(TIME_CREATE);
        }
        if !self.limits.has_acls {
            unknown.insert(ACL);
        }
        unknown
    }

    pub(crate) fn encode_values(&self, wanted: Bitmap, out: &mut Writer) {
        let file = self.file;
        let usage = |field: fn(&FsUsage) -> u64| self.file_system.usage.as_ref().map_or(0, field);
        let can = || self.file_system.capabilities.unwrap_or_default();
        let supported = || supported_in(self.minor);
        for number in wanted.iter() {
            match number {
                SUPPORTED_ATTRS => out.put(&(supported() - (self.unknown() - OF_USAGE))),
                TYPE => out.put(&wire_type(file.file_type)),
                FH_EXPIRE_TYPE => out.put(&fh_expire::PERSISTENT),
                CHANGE => out.put(&file.change),
                SIZE => out.put(&file.size),
                LINK_SUPPORT => out.put(&(can().max_links > 1)),
                SYMLINK_SUPPORT => out.put(&can().has_symlinks),
                CANSETTIME => out.put(&can().can_set_times),
                CASE_INSENSITIVE => out.put(&can().ignores_case),
                CASE_PRESERVING | NO_TRUNC => out.put(&can().keeps_names),
                HOMOGENEOUS => out.put(&can().is_homogeneous),
                CHOWN_RESTRICTED => out.put(&true),
                // Two exports can give one file two handles.
                NAMED_ATTR | UNIQUE_HANDLES => out.put(&false),
                FSID => {
                    out.put(&file.fsid);
                    out.put(&0u64);
                }
                LEASE_TIME => out.put(&self.lease_seconds),
                RDATTR_ERROR => out.put(&Status::OK),
                ACL => put_acl(self.acl.unwrap_or_default(), self.idmap, out),
                ACLSUPPORT if self.limits.has_acls => out.put(&SUPPORTED_TYPES),
                ACLSUPPORT => out.put(&0u32),
                FILEHANDLE => out.put_opaque(self.handle.map_or(&[], Handle::as_bytes)),
                FILEID => out.put(&file.fileid),
                FILES_AVAIL => out.put(&usage(|it| it.files_available)),
                FILES_FREE => out.put(&usage(|it| it.files_free)),
                FILES_TOTAL => out.put(&usage(|it| it.files_total)),
                // A client would take any location for a replica, or for an address to trunk with.
                FS_LOCATIONS => out.put(&fs_locations(self.fs_root.unwrap_or(Path::new("/")), &[])),
                MAXFILESIZE => out.put(&can().max_file_size),
                MAXLINK => out.put(&can().max_links),
                MAXNAME => out.put(&self.limits.max_name),
                MAXREAD | MAXWRITE => out.put(&(self.payload_bytes as u64)),
                MODE => out.put(&file.mode),
                NUMLINKS => out.put(&file.links),
                OWNER => self.idmap.put(IdKind::User, file.uid, out),
                OWNER_GROUP => self.idmap.put(IdKind::Group, file.gid, out),
                RAWDEV => {
                    out.put(&file.device.major);
                    out.put(&file.device.minor);
                }
                SPACE_AVAIL => out.put(&usage(|it| it.bytes_available)),
                SPACE_FREE => out.put(&usage(|it| it.bytes_free)),
                SPACE_TOTAL => out.put(&usage(|it| it.bytes_total)),
                SPACE_USED => out.put(&file.space_used),
                TIME_ACCESS => put_time(file.atime, out),
                TIME_CREATE => put_time(file.btime.unwrap_or(file.ctime), out),
                TIME_DELTA => {
                    out.put(&can().time_step.as_secs());
                    out.put(&can().time_step.subsec_nanos());
                }
                TIME_METADATA => put_time(file.ctime, out),
                TIME_MODIFY => put_time(file.mtime, out),
                MOUNTED_ON_FILEID => out.put(&file.mounted_on_fileid),
                SUPPATTR_EXCLCREAT => out.put(&((EXCLUSIVE_CREATE & supported()) - self.unknown())),
                FS_CHARSET_CAP => out.put(&CONTAINS_NON_UTF8),
                CLONE_BLKSIZE => out.put(&self.limits.clone_block),
                XATTR_SUPPORT => out.put(&self.limits.has_xattrs),
                OPEN_ARGUMENTS => out.put(&self.open_arguments()),
                CHANGE_ATTR_TYPE => out.put(&ChangeAttrType::MONOTONIC_INCR),
                _ => unreachable!("attribute {number} is not readable"),
            }
        }
    }
}

fn put_time(time: nfs4_export::Timestamp, out: &mut Writer) {
    out.put(&time.seconds);
    out.put(&time.nanoseconds);
}

fn wire_type(file_type: FileType) -> nfs4_wire::FileType {
    match file_type {
        FileType::Regular => nfs4_wire::FileType::REGULAR,
        FileType::Directory => nfs4_wire::FileType::DIRECTORY,
        FileType::Symlink => nfs4_wire::FileType::SYMLINK,
        FileType::BlockDevice => nfs4_wire::FileType::BLOCK,
        FileType::CharacterDevice => nfs4_wire::FileType::CHARACTER,
        FileType::Socket => nfs4_wire::FileType::SOCKET,
        FileType::Fifo => nfs4_wire::FileType::FIFO,
    }
}
