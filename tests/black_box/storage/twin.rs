//! The second file system, on which each request is repeated as a local call by the same user.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs::{self, File, Metadata};
use std::io;
use std::io::ErrorKind::ReadOnlyFilesystem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nfs4_client::Outcome;
use nfs4_tests::Storage;
use nfs4_wire::{Attributes, FileType, Status, attr};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Access, AtFlags, CWD, FlockOperation, Gid, Mode, Uid, accessat};
use rustix::io::Errno;
use rustix::process::umask;
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::step::User;
use super::tree::split;

pub const SEARCH: Access = Access::EXEC_OK;
pub const LIST: Access = Access::READ_OK.union(SEARCH);
pub const CHANGE: Access = Access::WRITE_OK.union(SEARCH);

pub struct Twin {
    pub storage: Storage,
    pub quirks: Quirks,
    /// The user who runs the server.
    pub server: User,
    /// Of open files, by device and inode number, if the server is not root.
    pub creators: HashMap<(u64, u64), User>,
}

impl Twin {
    pub fn at(&self, path: &str) -> PathBuf {
        self.storage.path().join(path)
    }

    /// Makes a call as the server must for `user`. A server without root makes the call as itself,
    /// if `may` says that the user has the right too. If not, the kernel chooses the error.
    pub fn call<T>(
        &self,
        user: User,
        may: impl Fn(User) -> bool,
        call: impl FnOnce() -> io::Result<T>,
    ) -> Expected<T> {
        let is_own = self.server == User::Root || !may(user);
        let result = as_user(if is_own { user } else { self.server }, call);
        let is_read_only = matches!(&result, Err(error) if error.kind() == ReadOnlyFilesystem);
        let both_lack_rights = self.server != User::Root && is_own && !may(self.server);
        let other_errors = if both_lack_rights || (is_read_only && !may(user)) {
            vec![Status::ACCESS, Status::PERM]
        } else {
            Vec::new()
        };
        Expected {
            result,
            other_errors,
        }
    }

    pub fn allows(&self, user: User, path: &str, access: Access) -> bool {
        let local = self.at(path);
        let ask = |user, access| as_user(user, || accessat(CWD, &local, access, AtFlags::EACCESS));
        let acting = self.acting_as(user, path);
        match ask(acting, access) {
            Ok(()) => acting == user || ask(user, Access::EXISTS).is_ok(),
            Err(Errno::ROFS) => mode_allows(&local.metadata().unwrap(), user, access),
            Err(_) => false,
        }
    }

    pub fn owns(&self, user: User, path: &str) -> bool {
        let (status, (uid, _)) = (self.at(path).metadata(), self.acting_as(user, path).ids());
        user == User::Root || status.is_ok_and(|status| status.uid() == uid)
    }

    /// A server without root owns what it creates, but until its own last CLOSE so does the creator.
    fn acting_as(&self, user: User, path: &str) -> User {
        let is_creator = |status: Metadata| {
            status.uid() == self.server.ids().0
                && self.creators.get(&(status.dev(), status.ino())) == Some(&user)
        };
        if user != User::Root && self.at(path).metadata().is_ok_and(is_creator) {
            self.server
        } else {
            user
        }
    }

    /// Subvolumes of btrfs differ in this too.
    pub fn device(&self, path: &str) -> u64 {
        self.at(path).metadata().unwrap().dev()
    }

    /// Whether the user may add, replace or remove this name.
    pub fn may_unlink(&self, user: User, path: &str) -> bool {
        let directory = split(path).0;
        let is_sticky = self.at(directory).metadata().unwrap().mode() & 0o1000 != 0;
        let is_protected = is_sticky && self.at(path).exists();
        self.allows(user, directory, CHANGE)
            && (!is_protected || self.owns(user, directory) || self.owns(user, path))
    }

    /// Whether the user could name the file in a local call, and the server could find it.
    pub fn is_reachable(&self, user: User, mut path: &str) -> bool {
        if user != User::Root && !self.allows(user, path, Access::EXISTS) {
            return false;
        }
        while self.server != User::Root && !path.is_empty() {
            path = split(path).0;
            if !self.allows(self.server, path, LIST) {
                return false;
            }
        }
        true
    }
}

fn mode_allows(status: &Metadata, user: User, access: Access) -> bool {
    let shift = match user.ids() {
        (uid, _) if uid == status.uid() => 6,
        (_, gid) if gid == status.gid() => 3,
        _ => 0,
    };
    user == User::Root || Access::from_bits_retain(status.mode() >> shift & 7).contains(access)
}

/// Runs `work` with the user's ids and no umask. Other threads keep theirs.
pub fn as_user<T>(user: User, work: impl FnOnce() -> T) -> T {
    thread_local!(static APART: () = {
        unshare(CloneFlags::CLONE_FS).unwrap();
        set_thread_groups(&[]).unwrap();
    });
    APART.with(|()| ());
    let (uid, gid) = user.ids();
    set_thread_res_gid(None, Gid::from_raw(gid), None).unwrap();
    set_thread_res_uid(None, Uid::from_raw(uid), None).unwrap();
    let _restore = Restore(umask(Mode::empty()));
    work()
}

/// Gives a thread back root's ids, and this umask.
struct Restore(Mode);

impl Drop for Restore {
    fn drop(&mut self) {
        set_thread_res_uid(None, Uid::ROOT, None).unwrap();
        set_thread_res_gid(None, Gid::ROOT, None).unwrap();
        umask(self.0);
    }
}

/// The result of a local call.
pub struct Expected<T> {
    result: io::Result<T>,
    other_errors: Vec<Status>,
}

impl<T> Expected<T> {
    /// A call that has several reasons to fail may give any of them (POSIX, XSH section 2.3).
    pub fn or(mut self, error: Status, applies: bool) -> Self {
        self.other_errors.extend(applies.then_some(error));
        self
    }

    /// Checks that both calls worked, or that they failed alike.
    #[track_caller]
    pub fn beside<U: Debug>(self, answer: nfs4_client::Result<U>) -> Option<(T, U)> {
        let status = answer.status();
        match (self.result, answer) {
            (Ok(local), Ok(answer)) => Some((local, answer)),
            (Ok(_), Err(error)) => panic!("the local call works, but {error}"),
            (Err(local), Ok(answer)) => panic!("locally: {local}; but over NFS: {answer:?}"),
            (Err(local), Err(error)) => {
                let agrees =
                    statuses(&local).contains(&status) || self.other_errors.contains(&status);
                assert!(agrees, "locally: {local}; but {error}");
                None
            }
        }
    }

    /// Checks the values too, and tells whether the calls worked.
    #[track_caller]
    pub fn equals(self, answer: nfs4_client::Result<T>) -> bool
    where
        T: Debug + PartialEq,
    {
        let Some((local, answer)) = self.beside(answer) else {
            return false;
        };
        assert_eq!(local, answer, "the local result is on the left");
        true
    }
}

/// The NFS statuses that may stand for a local error.
fn statuses(error: &io::Error) -> &'static [Status] {
    match Errno::from_io_error(error).unwrap() {
        // The RFCs allow PERM for only a few operations.
        Errno::PERM => &[Status::PERM, Status::ACCESS],
        Errno::NOENT => &[Status::NOENT],
        Errno::ACCESS | Errno::BUSY => &[Status::ACCESS],
        Errno::EXIST => &[Status::EXIST],
        Errno::XDEV => &[Status::XDEV],
        // RENAME has EXIST for these three (RFC 8881 section 18.26.3).
        Errno::NOTDIR => &[Status::NOTDIR, Status::EXIST],
        Errno::ISDIR => &[Status::ISDIR, Status::EXIST],
        Errno::NOTEMPTY => &[Status::NOTEMPTY, Status::EXIST],
        Errno::INVAL => &[Status::INVAL],
        Errno::ROFS => &[Status::ROFS],
        Errno::STALE => &[Status::STALE],
        Errno::AGAIN => &[Status::DENIED],
        Errno::OPNOTSUPP | Errno::NOSYS => &[Status::NOTSUPP],
        _ => &[Status::IO],
    }
}

/// The attributes that two twins have in common.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    mode: String,
    owner: (u32, u32),
    /// A directory has none that counts.
    size: Option<u64>,
    links: Option<u64>,
}

impl Stat {
    pub const ATTRIBUTES: &[u32] = &[
        attr::TYPE,
        attr::CHANGE,
        attr::SIZE,
        attr::MODE,
        attr::NUMLINKS,
        attr::OWNER,
        attr::OWNER_GROUP,
    ];

    pub fn local(status: &Metadata, quirks: Quirks) -> Self {
        Self {
            mode: format!("{:o}", status.mode() & 0o7777),
            owner: (status.uid(), status.gid()),
            size: status.is_file().then_some(status.len()),
            links: (status.is_file() && quirks.links_share_an_inode).then_some(status.nlink()),
        }
    }

    pub fn remote(attributes: &Attributes, quirks: Quirks) -> Self {
        let id = |text: &Option<_>| str::from_utf8(text.as_deref().unwrap()).unwrap().parse();
        let (uid, gid): (&Option<bytes::Bytes>, _) = (&attributes.owner, &attributes.owner_group);
        let is_file = attributes.file_type == Some(FileType::REGULAR);
        let links = attributes.numlinks.map(u64::from);
        Self {
            mode: format!("{:o}", attributes.mode.unwrap()),
            owner: (id(uid).unwrap(), id(gid).unwrap()),
            size: attributes.size.filter(|_| is_file),
            links: links.filter(|_| is_file && quirks.links_share_an_inode),
        }
    }
}

/// Where a file system falls short of POSIX for local programs too. All are found by probing, none
/// from the file system's type.
#[derive(Clone, Copy, Debug)]
pub struct Quirks {
    pub files: Numbering,
    pub directories: Numbering,
    /// If not, there are no hard links, or each name has its own locks and cached attributes.
    pub links_share_an_inode: bool,
}

/// Which events an inode number survives.
#[derive(Clone, Copy, Debug)]
pub struct Numbering {
    pub outlasts_rename: bool,
    pub outlasts_cache: bool,
}

impl Quirks {
    /// Tries things out on a file system that is of no further use. It holds `file` and `directory`.
    pub fn of(mut storage: Storage, file: &str, directory: &str) -> Self {
        let top = storage.path();
        let number = |name: &str| top.join(name).metadata().unwrap().ino();
        let mut numbering = |name: &str, other: &str| {
            storage.remount();
            let first = number(name);
            storage.remount();
            number(other);
            let outlasts_cache = number(name) == first;
            let (before, moved) = (number(name), top.join("moved"));
            let mut outlasts_rename = true;
            if fs::rename(top.join(name), &moved).is_ok() {
                if outlasts_cache {
                    storage.remount();
                }
                outlasts_rename = number("moved") == before;
                fs::rename(&moved, top.join(name)).unwrap();
            }
            Numbering {
                outlasts_rename,
                outlasts_cache,
            }
        };
        Self {
            files: numbering(file, directory),
            directories: numbering(directory, file),
            links_share_an_inode: links_share_an_inode(&top.join(file), &top.join("link")),
        }
    }

    pub fn numbering(&self, is_directory: bool) -> Numbering {
        if is_directory {
            self.directories
        } else {
            self.files
        }
    }
}

fn links_share_an_inode(file: &Path, link: &Path) -> bool {
    if fs::hard_link(file, link).is_err() {
        return false;
    }
    let [one, other] = [file, link].map(|path| File::open(path).unwrap());
    let lock = |file| rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive);
    lock(&one).unwrap();
    lock(&other).is_err()
}

/// libfuse renames a file that is removed while it is open, and removes it after the last close.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(".fuse_hidden")
}

/// All names in a directory, in order.
pub fn names(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        names.push(entry?.file_name().into_string().unwrap());
    }
    names.sort();
    Ok(names)
}

pub fn visible_names(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = names(directory)?;
    names.retain(|name| !is_hidden(name));
    Ok(names)
}
