//! The `acl` attribute.

use nfs4_export::acl::{Ace, AclError, Inheritance, Mask, Who};
use nfs4_wire::Writer;
use nfs4_wire::flags::ace_flag::IDENTIFIER_GROUP;
use nfs4_wire::flags::ace_type::{ACCESS_ALLOWED, ACCESS_DENIED};
use nfs4_wire::flags::acl_support::{ALLOW_ACL, DENY_ACL};

use super::IdMapper;
use crate::name_service::IdKind;
use crate::request::Outcome;

pub(super) const SUPPORTED_TYPES: u32 = ALLOW_ACL | DENY_ACL;

const OWNER: &[u8] = b"OWNER@";
const GROUP: &[u8] = b"GROUP@";
const EVERYONE: &[u8] = b"EVERYONE@";

pub(super) fn decode_acl(aces: &[nfs4_wire::Ace], idmap: &IdMapper<'_>) -> Outcome<Vec<Ace>> {
    aces.iter().map(|ace| decode_ace(ace, idmap)).collect()
}

fn decode_ace(ace: &nfs4_wire::Ace, idmap: &IdMapper<'_>) -> Outcome<Ace> {
    Ok(Ace {
        allows: match ace.kind {
            ACCESS_ALLOWED => true,
            ACCESS_DENIED => false,
            _ => return Err(AclError::EntryType.into()),
        },
        who: match &ace.who[..] {
            OWNER => Who::Owner,
            GROUP => Who::OwningGroup,
            EVERYONE => Who::Everyone,
            group if ace.flags & IDENTIFIER_GROUP != 0 => {
                Who::Group(idmap.id(IdKind::Group, group)?)
            }
            user => Who::User(idmap.id(IdKind::User, user)?),
        },
        mask: Mask::from_bits_truncate(ace.access_mask),
        inheritance: Inheritance::from_bits(ace.flags & !IDENTIFIER_GROUP).ok_or(AclError::Flag)?,
    })
}

pub(super) fn put_acl(aces: &[Ace], idmap: &IdMapper<'_>, out: &mut Writer) {
    out.put(&(aces.len() as u32));
    for ace in aces {
        let kind = match ace.allows {
            true => ACCESS_ALLOWED,
            false => ACCESS_DENIED,
        };
        let is_group = matches!(ace.who, Who::Group(_));
        let group_flag = if is_group { IDENTIFIER_GROUP } else { 0 };
        out.put(&kind);
        out.put(&(ace.inheritance.bits() | group_flag));
        out.put(&ace.mask.bits());
        match ace.who {
            Who::Owner => out.put_opaque(OWNER),
            Who::OwningGroup => out.put_opaque(GROUP),
            Who::Everyone => out.put_opaque(EVERYONE),
            Who::User(id) => idmap.put(IdKind::User, id, out),
            Who::Group(id) => idmap.put(IdKind::Group, id, out),
        }
    }
}
