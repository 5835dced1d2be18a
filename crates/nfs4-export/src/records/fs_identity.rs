//! Telling apart the disks and images that are mounted at one path, if they have no `f_fsid`.
//!
//! The first that is seen there is known by the path alone, as it is in handles of earlier releases.
//! The store lists them under `m` and that identity: for each, its summary, mark and own identity.
//! Under `s` and an image's own identity it has the [`Samples`], as pairs of big-endian numbers.

use super::lasting_id::IdSource;
use super::logged_store::{LoggedStore, key};
use crate::handle::{stable_hash, stable_hash_of};
use crate::sys::{self, ENTRY_FLAGS, FileType, MountInfo, STAY_INSIDE};
use rustix::fs::{self, Dir, OFlags, Statx};
use rustix::io::Errno;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

const READ_ONLY_TYPES: [&str; 5] = ["squashfs", "erofs", "iso9660", "cramfs", "romfs"];
const SAMPLED_ENTRIES: usize = 64;
const SAMPLED_BYTES: u64 = 4096;
/// Holds the superblock of each type that is read.
const SUPERBLOCK_BYTES: u64 = 64 << 10;
const UNKNOWN_MARK: u64 = 0;

/// A hash of the entry at each position in an image's directories. A mount over an entry changes the
/// summary, but only leaves out samples.
#[derive(Clone, Default, PartialEq)]
struct Samples(BTreeMap<u64, u64>);

impl Samples {
    fn load(store: &LoggedStore, disk: u64) -> Self {
        let stored = store.get(key(b's', disk, 0)).unwrap_or_default();
        let pairs = stored.as_chunks().0.as_chunks::<2>().0.iter();
        Self(pairs.map(|it| it.map(u64::from_be_bytes).into()).collect())
    }

    fn encode(&self) -> Vec<u8> {
        let numbers = self.0.iter().flat_map(|(&at, &found)| [at, found]);
        numbers.flat_map(u64::to_be_bytes).collect()
    }

    fn agree_with(&self, other: &Self) -> bool {
        let agrees = |(at, found)| other.0.get(at).is_none_or(|it| it == found);
        !self.0.is_empty() && !other.0.is_empty() && self.0.iter().all(agrees)
    }
}

/// The identity of the disk that holds `directory`, given the hash of its path.
pub(super) fn identity_at(
    path_id: u64,
    directory: BorrowedFd<'_>,
    store: &LoggedStore,
) -> io::Result<u64> {
    let status = sys::status_of(directory)?;
    let mount = MountInfo::of(&status)?;
    let is_read_only = READ_ONLY_TYPES.contains(&&*mount.type_name);
    // Any user gets the same summary. The mark, from a root or superblock, is surer but may need root.
    let mut samples = Samples::default();
    let summary = match &*mount.type_name {
        _ if is_read_only => summarise(directory, &status, &mut samples)?,
        "fuse.zfs" => stable_hash(&[mount.source.as_os_str().as_bytes()]),
        // ntfs-3g is either, depending on its options.
        "fuse" | "fuseblk" => stable_hash(&[b"fuse"]),
        name if name.starts_with("fuse") || name.ends_with("fat") => {
            stable_hash(&[name.as_bytes()])
        }
        _ => return Ok(path_id),
    };
    let root_id = IdSource::probe(directory, &status, &mount).of_mount_point(&mount);
    let mark = root_id.or_else(|| match superblock(&mount, &status)? {
        bytes if is_read_only => Some(stable_hash(&[&bytes])),
        bytes => serial_number(&bytes).map(|serial| stable_hash(&[serial])),
    });
    store.open();
    let mark = mark.unwrap_or(UNKNOWN_MARK);
    Ok(register(store, path_id, summary, samples, mark))
}

/// Finds the disk among those seen at the path `path_id`, or adds it, and gives its identity.
fn register(
    store: &LoggedStore,
    path_id: u64,
    summary: u64,
    mut samples: Samples,
    mark: u64,
) -> u64 {
    let stored = store.get(key(b'm', path_id, 0)).unwrap_or_default();
    let (disks, _) = stored.as_chunks().0.as_chunks::<3>();
    let mut disks: Vec<_> = disks.iter().map(|it| it.map(u64::from_be_bytes)).collect();
    let alike = disks.iter_mut().find(|[its_summary, its_mark, id]| {
        match [*its_mark, mark].contains(&UNKNOWN_MARK) {
            true => *its_summary == summary || samples.agree_with(&Samples::load(store, *id)),
            false => *its_mark == mark,
        }
    });
    let id = match alike {
        Some([_, _, id]) if mark == UNKNOWN_MARK => *id,
        Some([_, its_mark, id]) => {
            *its_mark = mark;
            *id
        }
        None => {
            let id = match disks.is_empty() {
                true => path_id,
                false => stable_hash_of([path_id, summary, mark]),
            };
            disks.push([summary, mark, id]);
            id
        }
    };
    let numbers = disks.as_flattened().iter();
    let listed: Vec<_> = numbers.flat_map(|it| it.to_be_bytes()).collect();
    let known = Samples::load(store, id);
    samples.0.extend(&known.0);
    if listed != stored || samples != known {
        store.put(vec![
            (key(b'm', path_id, 0), listed),
            (key(b's', id, 0), samples.encode()),
        ]);
        store.commit();
    }
    id
}

fn superblock(mount: &MountInfo, status: &Statx) -> Option<Vec<u8>> {
    // A FUSE daemon can name anything as its source.
    let source = std::fs::metadata(&mount.source).ok()?;
    let device = fs::makedev(status.stx_dev_major, status.stx_dev_minor);
    if !source.file_type().is_block_device() || source.rdev() != device {
        return None;
    }
    start_of(File::open(&mount.source).ok()?, SUPERBLOCK_BYTES).ok()
}

/// A FAT volume's serial number. The rest of a boot sector changes while the disk is in use.
fn serial_number(boot_sector: &[u8]) -> Option<&[u8]> {
    let has = |at: usize, text: &[u8]| boot_sector.get(at..at + text.len()) == Some(text);
    let layouts = [
        (3, &b"EXFAT"[..], 100..104),
        (82, b"FAT32", 67..71),
        (54, b"FAT1", 39..43),
    ];
    let (.., serial) = layouts.into_iter().find(|(at, text, _)| has(*at, text))?;
    boot_sector.get(serial)
}

/// Condenses the size of a read-only image, and the first of its entries that anyone may read.
fn summarise(top: BorrowedFd<'_>, status: &Statx, samples: &mut Samples) -> io::Result<u64> {
    let of_file = |status: &Statx| {
        stable_hash_of([status.stx_ino, status.stx_size, sys::mtime(status)]).to_be_bytes()
    };
    let sizes = fs::fstatvfs(top)?;
    let mut facts = of_file(status).to_vec();
    facts.extend(stable_hash_of([sizes.f_blocks, sizes.f_files]).to_be_bytes());
    samples.0.insert(0, stable_hash(&[&facts]));
    let (mut directories, mut left) = (VecDeque::from([b".".to_vec()]), SAMPLED_ENTRIES);
    let open = |path: &[u8], flags| sys::open_at(top, path, flags | OFlags::CLOEXEC, STAY_INSIDE);
    while let Some(directory) = directories.pop_front().filter(|_| left > 0) {
        let mut listing = Dir::new(open(&directory, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        let left_before = left;
        while let Some(entry) = listing.next().filter(|_| left > 0) {
            let name = entry?.file_name().to_bytes().to_vec();
            if name == b"." || name == b".." {
                continue;
            }
            left -= 1;
            let (start, position) = (facts.len(), (left_before - left) as u64);
            facts.extend(&name);
            let path = [&directory[..], &name].join(&b'/');
            let file = match open(&path, ENTRY_FLAGS) {
                Err(Errno::XDEV) => continue,
                opened => opened?,
            };
            let status = sys::status_of(file.as_fd())?;
            match (sys::file_type(&status), status.stx_mode) {
                (FileType::Directory, mode) if mode & 0o555 == 0o555 => directories.push_back(path),
                (FileType::Regular, mode) if mode & 0o444 == 0o444 => {
                    facts.extend(of_file(&status));
                    let file = open(&path, OFlags::RDONLY)?.into();
                    facts.extend(start_of(file, SAMPLED_BYTES)?);
                }
                _ => {}
            }
            let at = stable_hash(&[&directory, &position.to_be_bytes()]);
            samples.0.insert(at, stable_hash(&[&facts[start..]]));
        }
    }
    Ok(stable_hash(&[&facts]))
}

pub(super) fn start_of(file: File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_disk_has_the_identity_of_the_path_with_or_without_its_mark() {
        let home = tempfile::tempdir().unwrap();
        let store = LoggedStore::new(home.path());
        store.open();
        let id = |summary, mark| register(&store, 7, summary, Samples::default(), mark);
        assert_eq!([id(1, UNKNOWN_MARK), id(1, 5)], [7, 7]);
        let others = [id(1, 6), id(2, UNKNOWN_MARK)];
        assert!(!others.contains(&7) && others[0] != others[1]);
        assert_eq!([id(1, UNKNOWN_MARK), id(1, 6)], [7, others[0]]);
    }
}
