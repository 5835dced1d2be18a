//! `fs_locations`, and the few other attributes of an absent file system (RFC 8881 section 11.4).

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use nfs4_export::AbsentFs;
use nfs4_export::policy::ReferralTarget;
use nfs4_wire::attr::*;
use nfs4_wire::{Attributes, Bitmap, Fattr, FsLocation, FsLocations, Fsid, Status};

/// Whether a request shows that the client is ready for a file system to be absent.
pub(crate) fn asks_for_location(request: Bitmap, minor: u32) -> bool {
    request.contains(FS_LOCATIONS)
        || (minor > 0 && request.intersects(Bitmap::of(&[FS_LOCATIONS_INFO, FS_STATUS])))
}

/// The attributes in `request` that an absent file system has. `status` is the value of
/// `rdattr_error`.
pub(crate) fn of_absent(absent: &AbsentFs, request: Bitmap, status: Status) -> Fattr {
    let wants = |number| request.contains(number);
    let (major, mounted_on) = (absent.fsid, absent.mounted_on_fileid);
    Attributes {
        // No file system that is present has this minor number.
        fsid: wants(FSID).then_some(Fsid { major, minor: 1 }),
        rdattr_error: wants(RDATTR_ERROR).then_some(status),
        fs_locations: wants(FS_LOCATIONS)
            .then(|| fs_locations(&absent.root, &absent.referral.locations)),
        mounted_on_fileid: mounted_on.filter(|_| wants(MOUNTED_ON_FILEID)),
        ..Attributes::default()
    }
    .to_fattr()
}

pub(super) fn fs_locations(root: &Path, locations: &[ReferralTarget]) -> FsLocations {
    let on_the_wire = |location: &ReferralTarget| FsLocation {
        servers: location.hosts.iter().cloned().map(Bytes::from).collect(),
        root: pathname(&location.path),
    };
    FsLocations {
        root: pathname(root),
        locations: locations.iter().map(on_the_wire).collect(),
    }
}

fn pathname(path: &Path) -> Vec<Bytes> {
    path.iter()
        .filter(|&name| name != "/")
        .map(|name| Bytes::copy_from_slice(name.as_bytes()))
        .collect()
}
