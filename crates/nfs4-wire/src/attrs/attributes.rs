use bytes::Bytes;

use super::{
    ChangeAttrType, Fattr, FsLocations, Fsid, ModeMasked, ModeUmask, OpenArguments, SecurityLabel,
    SetTime, attr,
};
use crate::{Ace, Bitmap, DecodeError, Device, FileHandle, FileType, Reader, Status, Time, Writer};

/// Why a [`Fattr`] cannot be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AttributesError {
    #[error("attributes {0:?} are not supported")]
    Unsupported(Bitmap),
    #[error("malformed attribute values: {0}")]
    Malformed(#[from] DecodeError),
}

impl AttributesError {
    /// The status that a server answers with.
    pub const fn status(self) -> Status {
        match self {
            Self::Unsupported(_) => Status::ATTRNOTSUPP,
            Self::Malformed(_) => Status::BADXDR,
        }
    }
}

macro_rules! attributes {
    ($($number:ident => $field:ident: $ty:ty,)*) => {
        /// Attribute values by name. Only their encoding is checked, not their range.
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub struct Attributes {
            $(pub $field: Option<$ty>,)*
        }

        impl Attributes {
            /// The attributes that have a field here.
            pub const KNOWN: Bitmap = Bitmap::of(&[$(attr::$number),*]);

            /// The attributes that are present.
            pub fn bitmap(&self) -> Bitmap {
                let mut bitmap = Bitmap::EMPTY;
                $(if self.$field.is_some() {
                    bitmap.insert(attr::$number);
                })*
                bitmap
            }

            fn encode_value(&self, number: u32, writer: &mut Writer) {
                match number {
                    $(attr::$number => self.$field.iter().for_each(|value| writer.put(value)),)*
                    _ => {}
                }
            }

            fn decode_value(&mut self, number: u32, reader: &mut Reader) -> Result<(), DecodeError> {
                match number {
                    $(attr::$number => self.$field = Some(reader.get()?),)*
                    _ => return Err(DecodeError::BadDiscriminant(number)),
                }
                Ok(())
            }
        }

        #[cfg(test)]
        impl crate::xdr::sample::Sample for Attributes {
            fn sample(tape: &mut crate::xdr::sample::Tape) -> Self {
                Self { $($field: tape.draw(),)* }
            }
        }
    };
}

attributes! {
    SUPPORTED_ATTRS => supported_attrs: Bitmap,
    TYPE => file_type: FileType,
    FH_EXPIRE_TYPE => fh_expire_type: u32,
    CHANGE => change: u64,
    SIZE => size: u64,
    LINK_SUPPORT => link_support: bool,
    SYMLINK_SUPPORT => symlink_support: bool,
    NAMED_ATTR => named_attr: bool,
    FSID => fsid: Fsid,
    UNIQUE_HANDLES => unique_handles: bool,
    LEASE_TIME => lease_time: u32,
    RDATTR_ERROR => rdattr_error: Status,
    ACL => acl: Vec<Ace>,
    ACLSUPPORT => aclsupport: u32,
    ARCHIVE => archive: bool,
    CANSETTIME => cansettime: bool,
    CASE_INSENSITIVE => case_insensitive: bool,
    CASE_PRESERVING => case_preserving: bool,
    CHOWN_RESTRICTED => chown_restricted: bool,
    FILEHANDLE => filehandle: FileHandle,
    FILEID => fileid: u64,
    FILES_AVAIL => files_avail: u64,
    FILES_FREE => files_free: u64,
    FILES_TOTAL => files_total: u64,
    FS_LOCATIONS => fs_locations: FsLocations,
    HIDDEN => hidden: bool,
    HOMOGENEOUS => homogeneous: bool,
    MAXFILESIZE => maxfilesize: u64,
    MAXLINK => maxlink: u32,
    MAXNAME => maxname: u32,
    MAXREAD => maxread: u64,
    MAXWRITE => maxwrite: u64,
    MIMETYPE => mimetype: Bytes,
    MODE => mode: u32,
    NO_TRUNC => no_trunc: bool,
    NUMLINKS => numlinks: u32,
    OWNER => owner: Bytes,
    OWNER_GROUP => owner_group: Bytes,
    QUOTA_AVAIL_HARD => quota_avail_hard: u64,
    QUOTA_AVAIL_SOFT => quota_avail_soft: u64,
    QUOTA_USED => quota_used: u64,
    RAWDEV => rawdev: Device,
    SPACE_AVAIL => space_avail: u64,
    SPACE_FREE => space_free: u64,
    SPACE_TOTAL => space_total: u64,
    SPACE_USED => space_used: u64,
    SYSTEM => system: bool,
    TIME_ACCESS => time_access: Time,
    TIME_ACCESS_SET => time_access_set: SetTime,
    TIME_BACKUP => time_backup: Time,
    TIME_CREATE => time_create: Time,
    TIME_DELTA => time_delta: Time,
    TIME_METADATA => time_metadata: Time,
    TIME_MODIFY => time_modify: Time,
    TIME_MODIFY_SET => time_modify_set: SetTime,
    MOUNTED_ON_FILEID => mounted_on_fileid: u64,
    FS_LAYOUT_TYPES => fs_layout_types: Vec<u32>,
    LAYOUT_TYPES => layout_types: Vec<u32>,
    LAYOUT_BLKSIZE => layout_blksize: u32,
    MODE_SET_MASKED => mode_set_masked: ModeMasked,
    SUPPATTR_EXCLCREAT => suppattr_exclcreat: Bitmap,
    FS_CHARSET_CAP => fs_charset_cap: u32,
    CLONE_BLKSIZE => clone_blksize: u32,
    SPACE_FREED => space_freed: u64,
    CHANGE_ATTR_TYPE => change_attr_type: ChangeAttrType,
    SEC_LABEL => sec_label: SecurityLabel,
    MODE_UMASK => mode_umask: ModeUmask,
    XATTR_SUPPORT => xattr_support: bool,
    OFFLINE => offline: bool,
    TIME_DELEG_ACCESS => time_deleg_access: Time,
    TIME_DELEG_MODIFY => time_deleg_modify: Time,
    OPEN_ARGUMENTS => open_arguments: OpenArguments,
}

impl Attributes {
    pub fn from_fattr(fattr: &Fattr) -> Result<Self, AttributesError> {
        let unknown = fattr.bitmap - Self::KNOWN;
        if !unknown.is_empty() {
            return Err(AttributesError::Unsupported(unknown));
        }
        let mut attributes = Self::default();
        let mut reader = Reader::new(fattr.values.clone());
        for number in fattr.bitmap.iter() {
            attributes.decode_value(number, &mut reader)?;
        }
        reader.expect_end()?;
        Ok(attributes)
    }

    pub fn to_fattr(&self) -> Fattr {
        let bitmap = self.bitmap();
        let mut writer = Writer::new();
        bitmap
            .iter()
            .for_each(|number| self.encode_value(number, &mut writer));
        Fattr {
            bitmap,
            values: writer.into_bytes(),
        }
    }
}
