//! The served directories, and the way from a client's handle to a file.

use crate::cache::Cache;
use crate::credentials::ServerCredentials;
use crate::guard::LazyLookout;
use crate::handle::{Origin, Signer, identity};
use crate::locator::NameIndex;
use crate::node::Found;
use crate::splice::Pipes;
use crate::state_dir::StateDir;
use crate::table::{ExportSpec, Options, Refusal};
use crate::volume::{Host, Volume};
use crate::{
    Caller, Error, FileKey, Handle, Hook, Node, Result, SetupError, Watermarks, WireCredentials,
    attributes, sys,
};
use arc_swap::ArcSwap;
use rustix::fs::{self, Access, Mode, OFlags};
use rustix::io::Errno;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

const FEWEST_DESCRIPTORS: usize = 16;

/// Whether a call may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Fail with [`Error::WouldBlock`] instead, before having any effect.
    Never,
    Allowed,
}

/// What applies to all exports.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Signs handles. It must be secret, and the same at every start.
    pub handle_key: [u8; 16],
    /// An existing directory that no client may reach, even if it lies inside an export.
    pub state_dir: PathBuf,
    /// How many descriptors to cache. A quarter as many files can be pinned. Each call in progress
    /// and each of up to 32 syncs per file system may use a few more.
    pub descriptor_limit: usize,
    /// For each file system.
    pub watermarks: Watermarks,
    /// Whether to use `open_by_handle_at` where the kernel allows it.
    pub open_by_handle: bool,
    pub hook: Option<Arc<dyn Hook>>,
    /// Told when a local program disturbs a [guarded](Exports::guard) file. It is called on one
    /// background thread with no lock held, so it may drop guards, and should not wait for long.
    pub on_disturbance: Option<Arc<dyn Fn(FileKey) + Send + Sync>>,
}

impl Settings {
    /// Gives the cache half of the descriptors that the process may have now.
    pub fn new(handle_key: [u8; 16], state_dir: impl Into<PathBuf>) -> Self {
        let allowed = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            handle_key,
            state_dir: state_dir.into(),
            descriptor_limit: (allowed.unwrap_or(u64::MAX) / 2).min(1 << 18) as usize,
            watermarks: Watermarks::default(),
            open_by_handle: true,
            hook: None,
            on_disturbance: None,
        }
    }
}

/// What the process's privileges let the server do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// If not, every admitted client acts as the server's own user.
    pub switch_ids: bool,
    /// If not, handles are resolved through an index of names.
    pub open_by_handle: bool,
}

/// Why a client may not use a handle.
#[derive(Debug)]
pub enum NotAdmitted {
    /// The handle's export is no longer served.
    Stale,
    Refused(Refusal),
}

pub(crate) struct Export {
    spec: ExportSpec,
    pub(crate) root: Node,
    /// Present where files cannot be opened by handle.
    pub(crate) index: Option<NameIndex>,
}

/// An immutable snapshot of what is served.
struct Table {
    export: Export,
}

impl Table {
    fn export_of(&self, handle: &Handle) -> Option<&Export> {
        (self.export.root.handle().export_id() == handle.export_id()).then_some(&self.export)
    }
}

/// The exported files. Operations are synchronous; those without a [`Wait`] may wait for the disk.
pub struct Exports {
    table: ArcSwap<Table>,
    host: Arc<Host>,
    pub(crate) signer: Signer,
    pub(crate) cache: Cache,
    pub(crate) pipes: Arc<Pipes>,
    pub(crate) credentials: ServerCredentials,
    pub(crate) state_dir: StateDir,
    pub(crate) lookout: LazyLookout,
}

impl Exports {
    pub fn new(settings: Settings, spec: ExportSpec) -> Result<Self, SetupError> {
        let state_dir =
            StateDir::open(&settings.state_dir).map_err(|cause| SetupError::StateDir {
                path: settings.state_dir.clone(),
                cause,
            })?;
        let unusable = |cause| SetupError::Export {
            path: spec.path.clone(),
            cause,
        };
        let path = spec.path.canonicalize().map_err(unusable)?;
        if state_dir.contains(&path) {
            return Err(SetupError::InsideStateDir(path));
        }
        let limit = settings.descriptor_limit.max(FEWEST_DESCRIPTORS);
        let host = Arc::new(examine_host(limit / 4, settings.watermarks, settings.hook)?);
        let credentials =
            ServerCredentials::of_this_thread().map_err(lacking("its own credentials"))?;
        let signer = Signer::new(&settings.handle_key);
        let cache = Cache::new(Arc::clone(&host.open_descriptors), limit);
        let (volume, found) =
            open_root(&path, settings.open_by_handle, &host, &signer).map_err(unusable)?;
        let has_writers = spec.rules.iter().any(|rule| !rule.options.read_only);
        volume.has_writers.store(has_writers, Ordering::Relaxed);
        let export = Export {
            spec,
            root: cache.adopt(found, &volume),
            index: (!volume.opens_by_handle).then(NameIndex::new),
        };
        Ok(Self {
            table: ArcSwap::from_pointee(Table { export }),
            host,
            signer,
            cache,
            pipes: Pipes::new(),
            credentials,
            state_dir,
            lookout: LazyLookout::new(settings.on_disturbance),
        })
    }

    pub fn abilities(&self) -> Abilities {
        Abilities {
            switch_ids: self.credentials.can_switch(),
            open_by_handle: self.table.load().export.index.is_none(),
        }
    }

    /// Whether a client's root user, squashed as `options` say, could create files in the root.
    pub fn root_user_can_write(&self, options: &Options) -> bool {
        let root_user = WireCredentials {
            uid: 0,
            gid: 0,
            groups: &[],
        };
        let caller = self.credentials.caller(*options, Some(root_user));
        let root = &self.table.load().export.root;
        self.require_rights(&caller, root, Access::WRITE_OK | Access::EXEC_OK)
            .is_ok()
    }

    /// The handle that clients start from.
    pub fn root(&self) -> Handle {
        self.table.load().export.root.handle().clone()
    }

    /// Checks that bytes are a handle of this server's, without a system call.
    pub fn verify(&self, bytes: &[u8]) -> Result<Handle> {
        self.signer.verify(bytes, |handle| {
            let table = self.table.load();
            let volume = table.export_of(handle)?.root.volume();
            (volume.id == handle.file_system_id()).then_some(volume.index)
        })
    }

    /// Decides whether, and as whom, a client may use a handle's export. `claimed` is `None` under
    /// AUTH_NONE.
    pub fn admit(
        &self,
        handle: &Handle,
        peer: SocketAddr,
        claimed: Option<WireCredentials<'_>>,
    ) -> Result<Caller, NotAdmitted> {
        let table = self.table.load();
        let export = table.export_of(handle).ok_or(NotAdmitted::Stale)?;
        let options = export.spec.admit(peer).map_err(NotAdmitted::Refused)?;
        Ok(self.credentials.caller(*options, claimed))
    }

    /// Finds a handle's file. A cached one costs no system call, so if a local program has just
    /// removed it, it is the next operation that answers `Stale`.
    pub fn resolve(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        if let Some(node) = self.cache.get(&handle.key()) {
            return if node.is_gone() {
                Err(Error::Stale)
            } else {
                Ok(node)
            };
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        self.cache.make_room(wait)?;
        self.with_export(handle, |export| {
            let found = match &export.index {
                Some(index) => self.locate(export, index, handle)?,
                None => self.open_by_handle(&export.root, handle)?,
            };
            if found.status.stx_nlink == 0 || found.handle != *handle {
                return Err(Error::Stale);
            }
            Ok(self.cache.adopt(found, export.root.volume()))
        })?
    }

    /// Changes at every start and whenever written data may have been lost. For COMMIT, read it
    /// after the flush; a WRITE carries its own.
    pub fn write_verifier(&self) -> [u8; 8] {
        self.host
            .write_verifier
            .load(Ordering::SeqCst)
            .to_be_bytes()
    }

    /// Closes idle descriptors, so that removed files free their space. Call it about once a second.
    pub fn sweep(&self) {
        self.cache.sweep();
    }

    /// Lets go of a file that may have been removed, and if so frees its space at once.
    pub fn release(&self, file: Node) {
        self.cache.release(file);
    }

    /// How many descriptors are cached or pinned.
    pub fn open_descriptors(&self) -> usize {
        self.cache.open_descriptors()
    }

    pub(crate) fn with_export<T>(
        &self,
        handle: &Handle,
        work: impl FnOnce(&Export) -> T,
    ) -> Result<T> {
        self.table
            .load()
            .export_of(handle)
            .map(work)
            .ok_or(Error::Stale)
    }

    /// Tells the index of names something, if the file's export keeps one.
    pub(crate) fn update_index(&self, file: &Node, update: impl FnOnce(&NameIndex)) {
        let table = self.table.load();
        if let Some(index) = table
            .export_of(file.handle())
            .and_then(|export| export.index.as_ref())
        {
            update(index);
        }
    }

    fn open_by_handle(&self, root: &Node, handle: &Handle) -> Result<Found> {
        let opened = sys::open_by_handle(root.volume().directory.as_fd(), &handle.kernel_handle());
        let found = opened
            .map_err(Error::from)
            .and_then(|fd| self.identify(root, fd));
        found.map_err(|error| match error {
            Error::Delay | Error::Io => error,
            _ => Error::Stale,
        })
    }
}

impl Drop for Exports {
    fn drop(&mut self) {
        self.table.load().export.root.volume().flusher.stop();
    }
}

fn lacking(what: &'static str) -> impl Fn(Errno) -> SetupError {
    move |errno| SetupError::System {
        what,
        cause: errno.into(),
    }
}

fn examine_host(
    pin_limit: usize,
    watermarks: Watermarks,
    hook: Option<Arc<dyn Hook>>,
) -> Result<Host, SetupError> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let own_descriptors =
        fs::open("/proc/self/fd", flags, Mode::empty()).map_err(lacking("/proc"))?;
    fs::openat2(
        &own_descriptors,
        c".",
        flags,
        Mode::empty(),
        fs::ResolveFlags::empty(),
    )
    .map_err(lacking("openat2 (Linux 5.8 or later is needed)"))?;
    sys::kernel_allows(own_descriptors.as_fd(), Access::EXISTS)
        .map_err(lacking("faccessat2 (Linux 5.8 or later is needed)"))?;
    let mut verifier = [0; 8];
    rustix::rand::getrandom(&mut verifier, rustix::rand::GetRandomFlags::empty())
        .map_err(lacking("random numbers"))?;
    Ok(Host {
        own_descriptors,
        open_descriptors: Arc::default(),
        pinned_files: AtomicUsize::new(0),
        pin_limit,
        watermarks,
        write_verifier: AtomicU64::new(u64::from_be_bytes(verifier)),
        hook,
    })
}

/// An export is known by its root directory and not by its path, so it can be mounted elsewhere.
fn open_root(
    path: &Path,
    by_handle: bool,
    host: &Arc<Host>,
    signer: &Signer,
) -> io::Result<(Arc<Volume>, Found)> {
    let volume = Volume::open(path, 0, by_handle, Arc::clone(host))?;
    let fd = volume.directory.try_clone()?;
    let status = attributes::status_of(fd.as_fd())?;
    let kernel = volume.kernel_handle(fd.as_fd(), &status)?;
    let origin = Origin {
        export_id: identity(&[
            &volume.id.to_be_bytes(),
            &status.stx_ino.to_be_bytes(),
            kernel.bytes(),
        ]),
        file_system_id: volume.id,
        file_system_index: volume.index,
    };
    let handle = signer.sign(origin, status.stx_ino, &kernel);
    Ok((
        Arc::new(volume),
        Found {
            fd,
            read_write: false,
            status,
            handle,
        },
    ))
}
