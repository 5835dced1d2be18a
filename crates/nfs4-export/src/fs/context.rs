//! What all the file systems of one server share: `/proc/self/fd`, the descriptor budget and the
//! write verifier. It has no lock.

use super::Budget;
use crate::error::{Result, SetupError};
use crate::settings::{Settings, Watermarks};
use crate::sys::{self, ProcLink};
use rustix::fs::{self, Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::DecInt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub(crate) struct FsContext {
    /// `/proc/self/fd`, through which an `O_PATH` descriptor is put to other uses.
    own_descriptors: OwnedFd,
    budget: Arc<Budget>,
    open_by_handle: bool,
    index_all_names: bool,
    watermarks: Watermarks,
    write_verifier: AtomicU64,
    directory_moves: AtomicU64,
    #[cfg(feature = "instruments")]
    hook: Option<Arc<dyn crate::instruments::Hook>>,
}

impl FsContext {
    pub(crate) fn new(descriptor_limit: usize, settings: &Settings) -> Result<Self, SetupError> {
        let lacking = SetupError::lacking::<Errno>;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let own_descriptors =
            fs::open("/proc/self/fd", flags, Mode::empty()).map_err(lacking("/proc"))?;
        sys::open_at(&own_descriptors, c".", flags, fs::ResolveFlags::empty())
            .map_err(lacking("openat2 (Linux 5.8 or later is needed)"))?;
        sys::kernel_allows(own_descriptors.as_fd(), Access::EXISTS)
            .map_err(lacking("faccessat2 (Linux 5.8 or later is needed)"))?;
        let mut verifier = [0; 8];
        rustix::rand::getrandom(&mut verifier, rustix::rand::GetRandomFlags::empty())
            .map_err(lacking("random numbers"))?;
        Ok(Self {
            own_descriptors,
            budget: Arc::new(Budget::new(descriptor_limit)),
            open_by_handle: settings.open_by_handle,
            index_all_names: settings.index_all_names,
            watermarks: settings.watermarks,
            write_verifier: AtomicU64::new(u64::from_be_bytes(verifier)),
            directory_moves: AtomicU64::new(0),
            #[cfg(feature = "instruments")]
            hook: settings.hook.clone(),
        })
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub(super) fn may_open_by_handle(&self) -> bool {
        self.open_by_handle
    }

    pub(super) fn indexes_all_names(&self) -> bool {
        self.index_all_names
    }

    pub(super) fn watermarks(&self) -> Watermarks {
        self.watermarks
    }

    pub(crate) fn write_verifier(&self) -> [u8; 8] {
        self.write_verifier.load(SeqCst).to_be_bytes()
    }

    /// Makes clients send again whatever they have not seen committed.
    pub(super) fn change_write_verifier(&self) {
        self.write_verifier.fetch_add(1, SeqCst);
    }

    /// Advances before and after the server renames a directory, which changes the paths beneath it.
    pub(crate) fn directory_moves(&self) -> u64 {
        self.directory_moves.load(SeqCst)
    }

    pub(crate) fn note_directory_move(&self) {
        self.directory_moves.fetch_add(1, SeqCst);
    }

    /// A directory and a name that lead to an open file, for calls that refuse `O_PATH`.
    pub(crate) fn proc_link(&self, file: BorrowedFd<'_>) -> ProcLink<'_> {
        (self.own_descriptors.as_fd(), DecInt::from_fd(file))
    }

    #[cfg(feature = "instruments")]
    pub(crate) fn run_hook(&self, call: crate::instruments::Call<'_>) -> Result<()> {
        let hook = self.hook.as_ref();
        hook.map_or(Ok(()), |hook| Ok(hook.before(call)?))
    }

    /// Where an open file is now.
    pub(crate) fn path_of(&self, file: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
        let link = fs::readlinkat(&self.own_descriptors, DecInt::from_fd(file), Vec::new())?;
        Ok(std::ffi::OsString::from_vec(link.into_bytes()).into())
    }

    /// Opens a file anew, with this thread's rights.
    pub(crate) fn reopen(&self, file: BorrowedFd<'_>, access: OFlags) -> Result<OwnedFd, Errno> {
        crate::threads::debug_assert_may_wait();
        let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (directory, link) = self.proc_link(file);
        match fs::openat(directory, link, flags, Mode::empty()) {
            // A FUSE daemon has removed the file without telling the kernel.
            Err(Errno::NOENT) => Err(Errno::STALE),
            opened => opened,
        }
    }
}
