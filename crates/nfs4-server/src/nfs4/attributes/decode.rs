//! Reading the attributes that a client wants to set.

use bytes::Bytes;
use nfs4_export::{Applied, NewAttributes, NewTime, Timestamp};
use nfs4_wire::attr::*;
use nfs4_wire::{Attributes, Bitmap, Fattr, ModeUmask, SetTime, Status};

use super::acl::decode_acl;
use super::supported::WRITABLE;
use super::{DELEGATED_TIMES, IdMapper, supported_in};
use crate::name_service::IdKind;
use crate::request::{Outcome, require};

/// The attributes of a new file.
pub(crate) fn decode(fattr: &Fattr, minor: u32, idmap: &IdMapper<'_>) -> Outcome<NewAttributes> {
    let (mut new, mode_umask) = decode_writable(fattr, minor, idmap)?;
    require(!fattr.bitmap.intersects(DELEGATED_TIMES), Status::INVAL)?;
    let Some(ModeUmask { mode, umask }) = mode_umask else {
        return Ok(new);
    };
    require(new.mode.is_none() && umask <= 0o777, Status::INVAL)?;
    (new.mode, new.umask) = (Some(mode & 0o7777), umask);
    Ok(new)
}

/// The attributes of a SETATTR, less the delegated times.
pub(crate) fn decode_changes(
    fattr: &Fattr,
    minor: u32,
    idmap: &IdMapper<'_>,
) -> Outcome<NewAttributes> {
    let (new, mode_umask) = decode_writable(fattr, minor, idmap)?;
    require(mode_umask.is_none(), Status::INVAL)?;
    Ok(new)
}

fn decode_writable(
    fattr: &Fattr,
    minor: u32,
    idmap: &IdMapper<'_>,
) -> Outcome<(NewAttributes, Option<ModeUmask>)> {
    let asked = fattr.bitmap;
    require(asked.is_subset(supported_in(minor)), Status::ATTRNOTSUPP)?;
    require(asked.is_subset(WRITABLE), Status::INVAL)?;
    let given = Attributes::from_fattr(fattr).map_err(|error| error.status())?;
    let id = |kind, text: Option<Bytes>| text.map(|it| idmap.id(kind, &it)).transpose();
    let acl = given.acl.as_deref();
    let new = NewAttributes {
        size: given.size,
        // Some clients send the file's type along, and knfsd ignores it.
        mode: given.mode.map(|mode| mode & 0o7777),
        uid: id(IdKind::User, given.owner)?,
        gid: id(IdKind::Group, given.owner_group)?,
        atime: given.time_access_set.map(time),
        mtime: given.time_modify_set.map(time),
        acl: acl.map(|aces| decode_acl(aces, idmap)).transpose()?,
        umask: 0,
    };
    Ok((new, given.mode_umask))
}

/// The attributes in `asked` that were set.
pub(crate) fn applied_bitmap(applied: Applied, asked: Bitmap) -> Bitmap {
    let numbers = [
        (Applied::SIZE, SIZE),
        (Applied::ACL, ACL),
        (Applied::MODE, MODE),
        (Applied::MODE, MODE_UMASK),
        (Applied::UID, OWNER),
        (Applied::GID, OWNER_GROUP),
        (Applied::ATIME, TIME_ACCESS_SET),
        (Applied::MTIME, TIME_MODIFY_SET),
    ];
    let set = numbers.into_iter().filter(|it| applied.contains(it.0));
    set.map(|(_, number)| number).collect::<Bitmap>() & asked
}

pub(super) fn timestamp(time: nfs4_wire::Time) -> Timestamp {
    Timestamp {
        seconds: time.seconds,
        nanoseconds: time.nanoseconds,
    }
}

fn time(time: SetTime) -> NewTime {
    match time {
        SetTime::ServerTime => NewTime::Now,
        SetTime::ClientTime(at) => NewTime::At(timestamp(at)),
    }
}
