//! CREATE, and OPEN that creates. Each returns a `Flush` of the new file and its directory.

use super::changing_paths::Published;
use super::*;
use crate::acl::StoredAcl;
use crate::attributes::Device;
use crate::credentials::{CallersUmask, clear_umask};
use crate::fs::{OpenedFile, RecentStatus};
use rustix::fs::StatxFlags;

/// What creating a regular file does if the name exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateMode {
    /// Return that file, untouched.
    Unchecked,
    /// Fail with `Exist`.
    Guarded,
    /// Fail with `Exist`, unless a create with this verifier made it. The verifier is kept in the
    /// file's atime and mtime until the client sets those.
    Exclusive([u8; 8]),
    /// The same, but the file's times are right from the start.
    ExclusiveHashed(HashedVerifier),
}

impl CreateMode {
    fn times(self) -> Option<[Timestamp; 2]> {
        match self {
            Self::Unchecked | Self::Guarded => None,
            Self::Exclusive(verifier) => Some(verifier_times(verifier)),
            Self::ExclusiveHashed(verifier) => Some(verifier.times()),
        }
    }

    fn has_verifier_of(self, status: &Statx) -> bool {
        let seconds = [status.stx_atime.tv_sec, status.stx_mtime.tv_sec];
        match self {
            Self::Unchecked | Self::Guarded => false,
            Self::Exclusive(verifier) => verifier_times(verifier).map(|it| it.seconds) == seconds,
            Self::ExclusiveHashed(verifier) => verifier.is_in(status),
        }
    }
}

/// Anything but a regular file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewFile<'a> {
    Directory,
    Symlink(&'a [u8]),
    Fifo,
    Socket,
    BlockDevice(Device),
    CharacterDevice(Device),
}

#[derive(Debug)]
#[must_use]
pub struct Created {
    pub node: Node,
    /// Whether this request made the file, now or in an earlier try. If not, no right to the file
    /// has been checked.
    pub is_new: bool,
    /// Whether the name was taken already, if only by an earlier try.
    pub existed: bool,
    pub directory_change: ChangeInfo,
    pub applied: Applied,
    /// Must be awaited before the reply, for an existing file too.
    pub flush: Flush,
    /// The caller's [`Node::creator_token`], which lasts until the open has one.
    pub creator: Option<Arc<()>>,
    /// The new file's attributes, if they were read.
    pub status: RecentStatus,
}

/// Splits a new file's attributes between the call that makes it and the calls that follow.
struct CreatePlan {
    initial_mode: Mode,
    /// A umask that is left to the kernel, which knows whether the directory has a default ACL.
    umask: Option<Mode>,
    afterwards: NewAttributes,
    applied: Applied,
    /// Setuid and setgid bits that must wait until the file's owner and group are known.
    deferred_bits: u32,
}

impl CreatePlan {
    fn new(
        caller: &ExportCaller,
        directory: &Node,
        asked: &NewAttributes,
        default_mode: u32,
    ) -> Result<Self> {
        asked.validate()?;
        let mut mode = asked.mode.unwrap_or(default_mode);
        let deferred_bits = match caller.has_forbidden_bits() {
            true => mode & (Mode::SUID | Mode::SGID).bits(),
            false => 0,
        };
        mode &= !deferred_bits;
        // As in knfsd, only root chooses a new file's owner and group.
        let mut afterwards = NewAttributes {
            size: asked.size.filter(|&size| size != 0),
            mode: None,
            umask: 0,
            uid: asked.uid.filter(|_| caller.is_root()),
            gid: asked.gid.filter(|_| caller.is_root()),
            ..asked.clone()
        };
        let is_given_away = afterwards.uid.is_some() || afterwards.gid.is_some();
        let masked = Mode::from_raw_mode(asked.umask & asked.mode.unwrap_or(0));
        let mut umask = Some(masked).filter(|it| !it.is_empty());
        let is_for_kernel = directory.fs().is_local() && !is_given_away;
        if umask
            .take_if(|it| !(is_for_kernel && CallersUmask::is_possible(*it)))
            .is_some()
            && !has_default_acl(directory)?
        {
            mode &= !masked.bits();
        }
        let mut initial_mode = Mode::from_raw_mode(mode);
        if is_given_away {
            // Only the owner has access until the file has its final owner and group.
            initial_mode &= Mode::RWXU;
            afterwards.mode = Some(mode);
        }
        if asked.acl.is_some() {
            // Only the owner has access until the file has its ACL.
            initial_mode -= Mode::RWXG | Mode::RWXO;
        }
        let mut applied = Applied::empty();
        applied.set(Applied::ACL, asked.acl.is_some());
        applied.set(Applied::SIZE, asked.size.is_some());
        applied.set(Applied::MODE, asked.mode.is_some());
        applied.set(Applied::UID, afterwards.uid.is_some());
        applied.set(Applied::GID, afterwards.gid.is_some());
        applied.set(Applied::ATIME, asked.atime.is_some());
        applied.set(Applied::MTIME, asked.mtime.is_some());
        Ok(Self {
            initial_mode,
            umask,
            afterwards,
            applied,
            deferred_bits,
        })
    }
}

fn has_default_acl(directory: &Node) -> Result<bool> {
    let path = sys::proc_path(directory.fd());
    match fs::getxattr(path, sys::DEFAULT_ACL, &mut [0u8; 0]) {
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}

/// The atime and mtime that hold a verifier. Some file systems cannot store the top bit.
fn verifier_times(verifier: [u8; 8]) -> [Timestamp; 2] {
    let halves = u64::from_be_bytes(verifier);
    let time = |half: u64| Timestamp {
        seconds: (half & 0x7fff_ffff) as i64,
        nanoseconds: 0,
    };
    [time(halves), time(halves >> 32)]
}

impl Exports {
    /// Makes a regular file, or finds the existing one, which is never truncated or changed.
    pub fn create_file(
        &self,
        caller: &ExportCaller,
        entry: EntryName<'_>,
        how: CreateMode,
        attributes: &NewAttributes,
        observer: Option<&dyn NameObserver>,
        may_wait: MayWait,
    ) -> Result<Created> {
        may_wait.check();
        let (directory, name) = (entry.directory, entry.name);
        directory.require_traversable()?;
        let creation = Creation::new(self, caller, directory, name);
        if how == CreateMode::Unchecked && caller.options().read_only {
            return creation.find_without_creating();
        }
        let mut attributes = attributes.clone();
        if let Some(times) = how.times() {
            [attributes.atime, attributes.mtime] = times.map(NewTime::At).map(Some);
        }
        let mut plan = CreatePlan::new(caller, directory, &attributes, 0o600)?;
        creation.prepare(&plan, FileType::Regular)?;

        let update = directory.lock_for_update();
        // Those steps can wait, and a hashed verifier's times must be the present.
        if let Some(times) = how.times() {
            [plan.afterwards.atime, plan.afterwards.mtime] = times.map(NewTime::At).map(Some);
        }
        let before = directory.change()?;
        let status = RecentStatus::default();
        let made = creation.make(&plan, &status, || {
            let flags =
                OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
            fs::openat(directory.fd(), name.as_bytes(), flags, plan.initial_mode).map(Some)
        });
        let existed = made.is_err();
        let node = match made {
            Err(Error::Exist) if how != CreateMode::Guarded && creation.is_mount_point() => {
                drop(update);
                return match how {
                    CreateMode::Unchecked => creation.find_without_creating(),
                    _ => Err(Error::Exist),
                };
            }
            Err(Error::Exist) if how != CreateMode::Guarded => {
                creation.existing_file(how, &attributes)?
            }
            made => made?,
        };
        if !existed {
            creation.report(observer, None, &node, None);
        }
        let creator = match existed {
            true => node.creator_token(caller),
            false => node.note_creator(caller),
        };
        let after = directory.change()?;
        drop(update);

        node.require_regular()?;
        let is_new = !existed || how != CreateMode::Unchecked;
        Ok(Created {
            is_new,
            existed,
            directory_change: ChangeInfo { before, after },
            applied: match is_new {
                true => plan.applied,
                false => Applied::empty(),
            },
            flush: Flush::of_creation(caller, directory, &node),
            creator,
            status,
            node,
        })
    }

    /// Makes anything but a regular file. A size is ignored, as is a symlink's ACL.
    pub fn create(
        &self,
        caller: &ExportCaller,
        entry: EntryName<'_>,
        file: NewFile<'_>,
        attributes: &NewAttributes,
        observer: Option<&dyn NameObserver>,
        may_wait: MayWait,
    ) -> Result<Created> {
        may_wait.check();
        let (directory, name) = (entry.directory, entry.name);
        directory.require_directory()?;
        let (file_type, default_mode) = match file {
            NewFile::Directory => (FileType::Directory, 0o700),
            _ => (FileType::Regular, 0o600),
        };
        let mut attributes = attributes.clone();
        attributes.size = None;
        if let NewFile::Symlink(_) = file {
            attributes.acl = None;
        }
        let plan = CreatePlan::new(caller, directory, &attributes, default_mode)?;
        let creation = Creation::new(self, caller, directory, name);
        creation.prepare(&plan, file_type)?;
        // The ACL is set by name, and by then the name could lead to a file of the server's own user.
        if plan.afterwards.acl.is_some() && caller.keeps_servers_uid() {
            return Err(Error::Perm);
        }

        let update = directory.lock_for_update();
        let before = directory.change()?;
        let status = RecentStatus::default();
        // Other requests can use a new directory at once.
        let is_published = file == NewFile::Directory && observer.is_some();
        let published = is_published.then(|| self.publish_paths(&[entry]));
        let node = creation.make(&plan, &status, || {
            creation.make_special(file, plan.initial_mode)?;
            Ok(None)
        })?;
        let link_text = match file {
            NewFile::Symlink(text) => Some(text),
            _ => None,
        };
        creation.report(observer, published.as_ref(), &node, link_text);
        drop(published);
        let after = directory.change()?;
        drop(update);

        Ok(Created {
            is_new: true,
            existed: false,
            directory_change: ChangeInfo { before, after },
            applied: plan.applied,
            flush: Flush::of_metadata(caller, &[&node, directory]),
            creator: None,
            status,
            node,
        })
    }

    pub(super) fn is_state_dir(&self, directory: &Node, name: Name<'_>) -> bool {
        let (flags, wanted) = (AtFlags::SYMLINK_NOFOLLOW, StatxFlags::INO);
        let status = fs::statx(directory.fd(), name.as_bytes(), flags, wanted);
        status.is_ok_and(|status| self.state_dir.is(&status))
    }
}

#[derive(derive_more::Constructor)]
struct Creation<'a> {
    exports: &'a Exports,
    caller: &'a ExportCaller,
    directory: &'a Node,
    name: Name<'a>,
}

impl Creation<'_> {
    fn report(
        &self,
        observer: Option<&dyn NameObserver>,
        published: Option<&Published<'_>>,
        file: &Node,
        link_text: Option<&[u8]>,
    ) {
        (self.exports).report(observer, published, || NameChange {
            kind: NameChangeKind::Created { link_text },
            file_type: file.file_type(),
            entry: self.exports.entry_path(self.directory, self.name),
        });
    }

    /// Programs such as flock(1) pass `O_CREAT` even to read, which a read-only export allows.
    fn find_without_creating(&self) -> Result<Created> {
        let (exports, directory) = (self.exports, self.directory);
        let node = match exports.lookup(self.caller, directory, self.name, Wait::allowed()) {
            Err(Error::NoEnt) => Err(Error::ReadOnly),
            found => found,
        }?;
        node.require_regular()?;
        let before = directory.change()?;
        let after = before;
        Ok(Created {
            node,
            is_new: false,
            existed: true,
            directory_change: ChangeInfo { before, after },
            applied: Applied::empty(),
            flush: Flush::ready(),
            creator: None,
            status: RecentStatus::default(),
        })
    }

    /// The steps before the directory is locked. A bad ACL is refused here, before the file is made.
    fn prepare(&self, plan: &CreatePlan, file_type: FileType) -> Result<()> {
        let fs = self.directory.fs();
        self.caller.require_writable()?;
        self.exports.cache.make_room(fs, Wait::allowed())?;
        clear_umask();
        run_hook!(fs, Create { name: self.name })?;
        if let Some(aces) = &plan.afterwards.acl {
            StoredAcl::for_file(aces, file_type, self.directory)?;
        }
        Ok(())
    }

    /// Runs `system_call` as the caller and sets the new file's attributes, or else removes the file.
    /// The directory is locked, so no other create finds a file that lacks its verifier.
    fn make(
        &self,
        plan: &CreatePlan,
        recent: &RecentStatus,
        system_call: impl FnOnce() -> rustix::io::Result<Option<OwnedFd>>,
    ) -> Result<Node> {
        let (directory, name) = (self.directory, self.name);
        let need = Need::Create { directory, name };
        self.exports.access.act_for(self.caller, need, || {
            let umask = plan.umask.map(CallersUmask::set);
            let opened = system_call()?;
            drop(umask);
            let completed = self.complete(opened, plan, recent);
            if completed.is_err() {
                let unlink = |flags| fs::unlinkat(directory.fd(), name.as_bytes(), flags);
                // The first error is the one to report.
                let _ = unlink(AtFlags::empty()).or_else(|_| unlink(AtFlags::REMOVEDIR));
            }
            directory.note_change();
            completed
        })
    }

    fn complete(
        &self,
        opened: Option<OwnedFd>,
        plan: &CreatePlan,
        recent: &RecentStatus,
    ) -> Result<Node> {
        let (resolver, directory, name) = (&self.exports.resolver, self.directory, self.name);
        let found = match opened {
            Some(fd) => {
                let status = sys::status_of(fd.as_fd())?;
                OpenedFile {
                    read_write: true,
                    ..resolver.identify_entry(directory, name, fd, status)?
                }
            }
            None => resolver.find_entry(directory, name)?,
        };
        let (made_mode, is_opened) = (u32::from(found.status.stx_mode) & 0o7777, found.read_write);
        let ids = (found.status.stx_uid, found.status.stx_gid);
        let status = found.status;
        let node = resolver.adopt_entry(directory, name, found);
        // Zero, since another request may have found the file and changed it already.
        recent.keep(&node, 0, &status);
        let mut afterwards = plan.afterwards.clone();
        if node.file_type() == FileType::Directory {
            let inherited = made_mode & Mode::SGID.bits();
            afterwards.mode = afterwards.mode.map(|mode| mode | inherited);
        }
        if is_opened {
            let bits = plan.deferred_bits & !self.caller.forbidden_bits(FileType::Regular, ids);
            if bits != 0 {
                afterwards.mode = Some(afterwards.mode.unwrap_or(made_mode) | bits);
            }
        }
        if afterwards != NewAttributes::default() {
            let writer = node.descriptors().cached_writer();
            afterwards.apply(&node, writer.as_deref(), &mut Applied::empty())?;
            node.note_change();
        }
        Ok(node)
    }

    /// The file that stopped a create, if the create may use it. The create has just checked that
    /// the caller may search the directory.
    fn existing_file(&self, how: CreateMode, asked: &NewAttributes) -> Result<Node> {
        let (exports, caller, directory) = (self.exports, self.caller, self.directory);
        let found = match exports.resolver.find_entry(directory, self.name) {
            // Either it is the state directory, or a local program has just removed it.
            Err(Error::NoEnt) if exports.is_state_dir(directory, self.name) => Err(Error::Access),
            Err(Error::NoEnt) => Err(Error::Delay),
            found => found,
        }?;
        if how != CreateMode::Unchecked {
            let status = &found.status;
            let is_creator = || {
                let node = exports.cache.get(&found.handle.key());
                node.is_some_and(|node| caller.is_creator_of(&node))
            };
            let is_retry = sys::file_type(status) == FileType::Regular
                && how.has_verifier_of(status)
                && status.stx_size == asked.size.unwrap_or(0)
                && (caller.is_root() || caller.surely_has_uid(status.stx_uid) || is_creator());
            if !is_retry {
                return Err(Error::Exist);
            }
        }
        Ok(exports.resolver.adopt_entry(directory, self.name, found))
    }

    fn is_mount_point(&self) -> bool {
        let (directory, name) = (self.directory.fd(), self.name.as_bytes());
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let status = fs::statx(directory, name, flags, StatxFlags::empty());
        status.is_ok_and(|status| sys::is_mount_root(&status))
    }

    fn make_special(&self, file: NewFile<'_>, mode: Mode) -> rustix::io::Result<()> {
        let (directory, name) = (self.directory.fd(), self.name.as_bytes());
        // The kernel has 12 bits for the major number and 20 for the minor, and drops the rest.
        let number = |Device { major, minor }| {
            let fits = major < 1 << 12 && minor < 1 << 20;
            fits.then(|| fs::makedev(major, minor)).ok_or(Errno::INVAL)
        };
        let (file_type, device) = match file {
            NewFile::Directory => return fs::mkdirat(directory, name, mode),
            NewFile::Symlink([]) => return Err(Errno::INVAL),
            NewFile::Symlink(text) => return fs::symlinkat(text, directory, name),
            NewFile::Fifo => (fs::FileType::Fifo, 0),
            NewFile::Socket => (fs::FileType::Socket, 0),
            NewFile::BlockDevice(device) => (fs::FileType::BlockDevice, number(device)?),
            NewFile::CharacterDevice(device) => (fs::FileType::CharacterDevice, number(device)?),
        };
        fs::mknodat(directory, name, file_type, mode, device)
    }
}
