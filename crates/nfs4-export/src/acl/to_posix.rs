//! Finding POSIX ACLs that grant no more than an NFSv4 ACL, whoever owns the file and whoever is
//! in which group.

use super::{Ace, AclError, Inheritance, Mask, PosixAcl, StoredAcl, Who};
use std::collections::BTreeMap;

/// Bounds the mapping, which is quadratic.
const MAX_ACES: usize = 1024;

const INHERITABLE: Inheritance = Inheritance::FILES.union(Inheritance::DIRECTORIES);

/// Linux cannot deny these rights to anyone, nor `UNDENIABLE_TO_OWNER` to a file's owner.
const UNDENIABLE: Mask = Mask::READ_ATTRIBUTES.union(Mask::READ_ACL);
const UNDENIABLE_TO_OWNER: Mask = Mask::WRITE_ATTRIBUTES
    .union(Mask::WRITE_ACL)
    .union(Mask::WRITE_OWNER);

/// The rights that POSIX permissions govern.
const ENFORCED: Mask = Mask::READ_DATA
    .union(Mask::WRITE_DATA)
    .union(Mask::APPEND_DATA)
    .union(Mask::EXECUTE)
    .union(Mask::DELETE_CHILD);

impl StoredAcl {
    pub fn from_aces(aces: &[Ace], is_directory: bool) -> Result<Self, AclError> {
        if aces.len() > MAX_ACES {
            return Err(AclError::TooLong);
        }
        let (mut access, mut default) = (Classes::default(), None::<Classes>);
        for &(mut ace) in aces {
            if !ace.allows && ace.mask.intersects(ENFORCED) {
                // Tools add the undeniable rights to any denial of reading, writing or executing.
                ace.mask -= UNDENIABLE | UNDENIABLE_TO_OWNER;
            }
            if !ace.inheritance.is_empty() {
                if !is_directory {
                    return Err(AclError::InheritanceOnFile);
                }
                if !ace.inheritance.intersects(INHERITABLE) {
                    return Err(AclError::InheritOnlyAlone);
                }
                // One default ACL serves both new files and new directories (RFC 8881 section
                // 6.2.1.4.1).
                default.get_or_insert_default().apply(&ace);
            }
            if !ace.inheritance.contains(Inheritance::ONLY) {
                access.apply(&ace);
            }
        }
        if let Some(default) = &mut default {
            // As with setfacl, a class that no inheritable entry names has what it has in the
            // directory. Otherwise adding one entry would lock everyone else out of new files.
            let fill_in = |who, inherited: &mut Verdict, own: Verdict| {
                let names_class = |ace: &Ace| ace.who == who && !ace.inheritance.is_empty();
                if !aces.iter().any(names_class) {
                    inherited.allow(Mask::of_permissions(own.allowed.permissions(true), true));
                }
            };
            fill_in(Who::Owner, &mut default.owner, access.owner);
            fill_in(Who::OwningGroup, &mut default.group, access.group);
            fill_in(Who::Everyone, &mut default.other, access.other);
        }
        Ok(Self {
            access: access.to_posix(is_directory)?,
            default: default.map(|it| it.to_posix(is_directory)).transpose()?,
        })
    }
}

/// The rights that the entries so far allow or deny to one class. The first entry for a right wins.
#[derive(Clone, Copy, Default)]
struct Verdict {
    /// Allowed to every member.
    allowed: Mask,
    /// Possibly denied to some member.
    denied: Mask,
}

impl Verdict {
    fn allow(&mut self, mask: Mask) {
        self.allowed |= mask - self.denied;
    }

    fn deny(&mut self, mask: Mask) {
        self.denied |= mask - self.allowed;
    }

    fn apply(&mut self, ace: &Ace) {
        if ace.allows {
            self.allow(ace.mask);
        } else {
            self.deny(ace.mask);
        }
    }
}

/// The classes into which a POSIX ACL sorts callers.
#[derive(Default)]
struct Classes {
    owner: Verdict,
    users: BTreeMap<u32, Verdict>,
    /// The owning group.
    group: Verdict,
    groups: BTreeMap<u32, Verdict>,
    other: Verdict,
    /// The starting value for a user or group that no entry has named yet.
    unnamed: Verdict,
}

impl Classes {
    fn apply(&mut self, ace: &Ace) {
        let class = match ace.who {
            Who::Owner => &mut self.owner,
            Who::User(uid) => self.users.entry(uid).or_insert(self.unnamed),
            Who::OwningGroup => &mut self.group,
            Who::Group(gid) => self.groups.entry(gid).or_insert(self.unnamed),
            Who::Everyone => &mut self.other,
        };
        class.apply(ace);
        let denied = class.denied;
        // A denial applies to every class that may contain a user whom the entry names.
        match ace.who {
            Who::Everyone => self.all_but_other().for_each(|class| class.apply(ace)),
            _ if ace.allows => {}
            Who::Owner => {}
            Who::User(_) => self.owner.deny(denied),
            Who::OwningGroup | Who::Group(_) => {
                self.all_but_other().for_each(|class| class.deny(denied));
            }
        }
    }

    fn all_but_other(&mut self) -> impl Iterator<Item = &mut Verdict> {
        [&mut self.owner, &mut self.group, &mut self.unnamed]
            .into_iter()
            .chain(self.users.values_mut())
            .chain(self.groups.values_mut())
    }

    fn to_posix(&self, is_directory: bool) -> Result<PosixAcl, AclError> {
        let named = || self.users.values().chain(self.groups.values());
        if self.owner.denied.intersects(UNDENIABLE_TO_OWNER)
            || named()
                .chain([&self.owner, &self.group, &self.other])
                .any(|class| class.denied.intersects(UNDENIABLE))
        {
            return Err(AclError::Undeniable);
        }
        let has = |class: &Verdict| class.allowed.permissions(is_directory);
        let each_has = |classes: &BTreeMap<u32, Verdict>| -> BTreeMap<u32, u16> {
            classes.iter().map(|(&id, it)| (id, has(it))).collect()
        };
        let (owning_group, other) = (has(&self.group), has(&self.other));
        let mask = named().map(has).reduce(|all, one| all | one);
        Ok(PosixAcl {
            owner: has(&self.owner),
            users: each_has(&self.users),
            owning_group,
            groups: each_has(&self.groups),
            // Linux ignores an ACL whose mask is empty, and gives its named users the rights of
            // "other".
            mask: mask.map(|named| match named | owning_group {
                0 => other,
                all => all,
            }),
            other,
        })
    }
}
