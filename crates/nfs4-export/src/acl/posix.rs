//! POSIX ACLs, and their form as extended attributes.

use crate::sys::NO_ID;
use std::collections::BTreeMap;

const VERSION: [u8; 4] = 2u32.to_le_bytes();

const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;

/// Each value is three permission bits, as in a mode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PosixAcl {
    pub owner: u16,
    pub users: BTreeMap<u32, u16>,
    pub owning_group: u16,
    pub groups: BTreeMap<u32, u16>,
    /// Limits all but `owner` and `other`.
    pub mask: Option<u16>,
    pub other: u16,
}

/// All that a file system keeps of one NFSv4 ACL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredAcl {
    pub access: PosixAcl,
    /// What a directory's new files start with.
    pub default: Option<PosixAcl>,
}

impl PosixAcl {
    pub(crate) fn of_mode(mode: u16) -> Self {
        Self {
            owner: (mode >> 6) & 7,
            owning_group: (mode >> 3) & 7,
            other: mode & 7,
            ..Self::default()
        }
    }

    /// The permission bits of a file with this ACL.
    pub(crate) fn mode(&self) -> u32 {
        let group = self.mask.unwrap_or(self.owning_group);
        u32::from((self.owner << 6) | (group << 3) | self.other)
    }

    pub fn from_xattr(value: &[u8]) -> Option<Self> {
        let entries = value.strip_prefix(&VERSION)?;
        let mut acl = Self::default();
        let mut tags = 0;
        for entry in entries.chunks(8) {
            let entry = u64::from_le_bytes(entry.try_into().ok()?);
            let (tag, permissions, id) = (entry as u16, (entry >> 16) as u16, (entry >> 32) as u32);
            // An id can repeat. The kernel applies a user's first entry, and any of a group's.
            match tag {
                _ if permissions > 7 => return None,
                OWNER => acl.owner = permissions,
                USER => _ = acl.users.entry(id).or_insert(permissions),
                OWNING_GROUP => acl.owning_group = permissions,
                GROUP => *acl.groups.entry(id).or_default() |= permissions,
                MASK => acl.mask = Some(permissions),
                OTHER => acl.other = permissions,
                _ => return None,
            }
            tags |= tag;
        }
        let required = OWNER | OWNING_GROUP | OTHER;
        (tags & required == required).then_some(acl)
    }

    pub fn to_xattr(&self) -> Vec<u8> {
        let mut value = VERSION.to_vec();
        let mut put = |tag: u16, permissions: u16, id: u32| {
            value.extend(tag.to_le_bytes());
            value.extend(permissions.to_le_bytes());
            value.extend(id.to_le_bytes());
        };
        put(OWNER, self.owner, NO_ID);
        for (&uid, &permissions) in &self.users {
            put(USER, permissions, uid);
        }
        put(OWNING_GROUP, self.owning_group, NO_ID);
        for (&gid, &permissions) in &self.groups {
            put(GROUP, permissions, gid);
        }
        if let Some(mask) = self.mask {
            put(MASK, mask, NO_ID);
        }
        put(OTHER, self.other, NO_ID);
        value
    }
}
