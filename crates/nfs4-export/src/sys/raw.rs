//! The system calls that neither rustix nor nix offers safely. All `unsafe` code is here.
#![allow(unsafe_code)]

use nix::errno::Errno as CErrno;
use rustix::io::{Errno, Result};
use rustix::thread::Pid;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

/// A `struct file_handle`, with as much room as an NFS handle can spare.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct KernelHandle {
    len: u32,
    kind: i32,
    bytes: [u8; Self::MAX_LEN],
}

impl KernelHandle {
    pub(crate) const MAX_LEN: usize = 76;

    /// `bytes` must be no longer than `MAX_LEN`.
    pub(crate) fn new(kind: i32, bytes: &[u8]) -> Self {
        let mut handle = Self {
            len: bytes.len() as u32,
            kind,
            bytes: [0; Self::MAX_LEN],
        };
        handle.bytes[..bytes.len()].copy_from_slice(bytes);
        handle
    }

    pub(crate) fn kind(&self) -> i32 {
        self.kind
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len as usize]
    }
}

/// The result of a call that returns -1 and sets `errno` when it fails.
fn checked(result: impl TryInto<usize>) -> Result<usize> {
    let last_error = |_| Errno::from_raw_os_error(CErrno::last_raw());
    result.try_into().map_err(last_error)
}

/// The kernel's handle for a file. With `identify_only`, a handle that need not be able to open it.
pub(crate) fn name_to_handle(file: BorrowedFd<'_>, identify_only: bool) -> Result<KernelHandle> {
    const AT_HANDLE_FID: c_int = 0x200;
    let flags = libc::AT_EMPTY_PATH | if identify_only { AT_HANDLE_FID } else { 0 };
    Ok(name_to_handle_at(file, c"", flags)?.0)
}

/// The same for an entry of a directory, with the id of its mount. A symlink is not followed.
pub(crate) fn entry_to_handle(
    directory: BorrowedFd<'_>,
    name: &[u8],
) -> Result<(KernelHandle, u64)> {
    rustix::path::Arg::into_with_c_str(name, |name| name_to_handle_at(directory, name, 0))
}

fn name_to_handle_at(
    file: BorrowedFd<'_>,
    path: &CStr,
    flags: c_int,
) -> Result<(KernelHandle, u64)> {
    let mut handle = KernelHandle::new(0, &[0; KernelHandle::MAX_LEN]);
    let mut mount_id: c_int = 0;
    let (call, file, path) = (libc::SYS_name_to_handle_at, file.as_raw_fd(), path.as_ptr());
    // SAFETY: `handle` has the layout of `struct file_handle`, and its `len` is the room in it.
    checked(unsafe { libc::syscall(call, file, path, &raw mut handle, &raw mut mount_id, flags) })?;
    Ok((handle, mount_id as u64))
}

/// Opens a file as `O_PATH`, without checking any permission on it or its parents.
pub(crate) fn open_by_handle(mount: BorrowedFd<'_>, handle: &KernelHandle) -> Result<OwnedFd> {
    let (call, flags) = (libc::SYS_open_by_handle_at, libc::O_PATH | libc::O_CLOEXEC);
    // SAFETY: `handle` has the layout of `struct file_handle`, and holds `len` bytes.
    let fd = checked(unsafe { libc::syscall(call, mount.as_raw_fd(), &raw const *handle, flags) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as _) })
}

/// Appends up to `count` bytes of a file to `buffer`'s spare room, which is not zeroed first.
pub(crate) fn read_appending(
    file: BorrowedFd<'_>,
    buffer: &mut Vec<u8>,
    count: usize,
    offset: u64,
    cached_only: bool,
) -> Result<usize> {
    let offset = offset.try_into().map_err(|_| Errno::INVAL)?;
    let flags = if cached_only { libc::RWF_NOWAIT } else { 0 };
    let spare = buffer.spare_capacity_mut();
    let target = libc::iovec {
        iov_base: spare.as_mut_ptr().cast(),
        iov_len: count.min(spare.len()),
    };
    // SAFETY: `target` lies within memory that `buffer` owns.
    let read = checked(unsafe { libc::preadv2(file.as_raw_fd(), &target, 1, offset, flags) })?;
    // SAFETY: the kernel has initialised that many bytes of the spare room.
    unsafe { buffer.set_len(buffer.len() + read) };
    Ok(read)
}

/// A `struct cachestat`. Each field counts pages.
#[derive(Default)]
#[repr(C)]
pub(super) struct CacheStat {
    pub(super) cached: u64,
    pub(super) dirty: u64,
    pub(super) writeback: u64,
    _evicted: [u64; 2],
}

/// It needs Linux 6.5, and a thread that owns the file or may write it. An empty range means all the rest.
pub(super) fn cachestat(file: BorrowedFd<'_>, bytes: std::ops::Range<u64>) -> Result<CacheStat> {
    // libc lacks the constant. Every architecture numbers its newer calls alike.
    const SYS_CACHESTAT: libc::c_long = libc::SYS_faccessat2 + 12;
    let (range, mut status) = ([bytes.start, bytes.end - bytes.start], CacheStat::default());
    let file = file.as_raw_fd();
    // SAFETY: the kernel reads a `struct cachestat_range`, and writes a `struct cachestat`.
    checked(unsafe { libc::syscall(SYS_CACHESTAT, file, &range, &raw mut status, 0) })?;
    Ok(status)
}

/// Brings bytes of a file into the page cache, without the lock that `read` would take.
pub(crate) fn fault_in(file: BorrowedFd<'_>, offset: u64, count: usize) -> Result<()> {
    use rustix::mm::{self, Advice, MapFlags, ProtFlags};
    let start = offset - offset % rustix::param::page_size() as u64;
    let length = count + (offset - start) as usize;
    // One request for all the pages, where faults would make one each.
    let bytes = std::num::NonZero::new(length as u64);
    rustix::fs::fadvise(file, start, bytes, rustix::fs::Advice::WillNeed)?;
    let (access, sharing) = (ProtFlags::READ, MapFlags::SHARED);
    // SAFETY: the mapping is new, and is removed again without ever being read.
    unsafe {
        let pages = mm::mmap(ptr::null_mut(), length, access, sharing, file, start)?;
        let populated = mm::madvise(pages, length, Advice::Random)
            .and_then(|()| mm::madvise(pages, length, Advice::LinuxPopulateRead));
        mm::munmap(pages, length).and(populated)
    }
}

/// The UUID of an XFS file system, whose `f_fsid` is only its device number.
pub(crate) fn xfs_uuid(directory: BorrowedFd<'_>) -> Result<[u8; 16]> {
    const XFS_IOC_FSGEOMETRY: libc::Ioctl = libc::_IOR::<[u8; 256]>(b'X' as u32, 126);
    const UUID_OFFSET: usize = 64;
    let mut geometry = [0u8; 256];
    // SAFETY: the request writes one `struct xfs_fsop_geom`, which has 256 bytes.
    checked(unsafe { libc::ioctl(directory.as_raw_fd(), XFS_IOC_FSGEOMETRY, &raw mut geometry) })?;
    Ok(std::array::from_fn(|i| geometry[UUID_OFFSET + i]))
}

/// Commits the running btrfs transaction. Unlike `syncfs`, this starts no writeback of file data.
pub(crate) fn btrfs_commit(directory: BorrowedFd<'_>) -> Result<()> {
    const BTRFS_IOC_START_SYNC: libc::Ioctl = libc::_IOR::<u64>(0x94, 24);
    const BTRFS_IOC_WAIT_SYNC: libc::Ioctl = libc::_IOW::<u64>(0x94, 22);
    let mut transaction = 0u64;
    for request in [BTRFS_IOC_START_SYNC, BTRFS_IOC_WAIT_SYNC] {
        // SAFETY: the first request writes one `u64`, and the second reads it.
        checked(unsafe { libc::ioctl(directory.as_raw_fd(), request, &raw mut transaction) })?;
    }
    Ok(())
}

/// Makes `length` bytes of one file share their blocks with those of another. Zero means the rest of the source. Zero means the rest of the source.
pub(crate) fn clone_range(
    (source, from): (BorrowedFd<'_>, u64),
    (target, to): (BorrowedFd<'_>, u64),
    length: u64,
) -> Result<()> {
    let range = libc::file_clone_range {
        src_fd: source.as_raw_fd().into(),
        src_offset: from,
        src_length: length,
        dest_offset: to,
    };
    // SAFETY: the request reads one `struct file_clone_range`.
    let result = unsafe { libc::ioctl(target.as_raw_fd(), libc::FICLONERANGE, &raw const range) };
    checked(result).map(drop)
}

/// Whether this thread has some rights to a file. The wrappers of `faccessat2` either refuse an
/// empty path or fall back on checking the real ids.
pub(crate) fn kernel_allows(file: BorrowedFd<'_>, needed: rustix::fs::Access) -> Result<()> {
    let (call, flags) = (libc::SYS_faccessat2, libc::AT_EACCESS | libc::AT_EMPTY_PATH);
    let (file, path) = (file.as_raw_fd(), c"".as_ptr());
    // SAFETY: the only pointer is to a string that ends in NUL.
    checked(unsafe { libc::syscall(call, file, path, needed.bits(), flags) }).map(drop)
}

/// Makes `target` refer to what `source` does, without a moment in which it is closed.
pub(crate) fn redirect(target: &OwnedFd, source: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: both descriptors are open, and stay so with the same owners.
    checked(unsafe { libc::dup3(source.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) })
        .map(drop)
}

/// Fails with a writeback error that this descriptor has yet to report. It starts no writeback,
/// and waits for none but that of one byte at 8 TiB.
pub(crate) fn take_writeback_error(file: BorrowedFd<'_>) -> Result<()> {
    const FAR: u64 = 1 << 43;
    sync_file_range(file, &(FAR..FAR + 1), libc::SYNC_FILE_RANGE_WAIT_BEFORE)
}

/// Sends a range's dirty pages to the disk. It waits only for room in the disk's queue.
pub(crate) fn start_writing_back(file: BorrowedFd<'_>, bytes: &std::ops::Range<u64>) -> Result<()> {
    sync_file_range(file, bytes, libc::SYNC_FILE_RANGE_WRITE)
}

/// Waits until a range's dirty pages have been written, though not durably. Like `fsync`, it takes
/// the writeback error of any part of the file.
pub(crate) fn write_back(file: BorrowedFd<'_>, bytes: &std::ops::Range<u64>) -> Result<()> {
    let waits = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    sync_file_range(file, bytes, waits | libc::SYNC_FILE_RANGE_WRITE)
}

fn sync_file_range(file: BorrowedFd<'_>, bytes: &std::ops::Range<u64>, flags: u32) -> Result<()> {
    let (offset, count) = (bytes.start as _, (bytes.end - bytes.start) as _);
    // SAFETY: no memory is passed.
    checked(unsafe { libc::sync_file_range(file.as_raw_fd(), offset, count, flags) }).map(drop)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseType {
    Read,
    Write,
}

pub(crate) enum LeaseSignal {
    Broken(RawFd),
    /// Too many signals were pending, so any lease may have been broken.
    Overflow,
}

fn control(file: BorrowedFd<'_>, command: c_int, argument: c_int) -> Result<usize> {
    // SAFETY: this module passes only commands that take an integer, and that close nothing.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}

/// Takes or changes a lease, whose break is signalled to a thread that has called
/// [`receive_lease_signals`]. The kernel forgets the thread whenever a lease ends.
pub(crate) fn set_lease(file: BorrowedFd<'_>, kind: LeaseType, thread: Pid) -> Result<()> {
    const F_SETSIG: c_int = 10;
    const F_SETOWN_EX: c_int = 15;
    const F_OWNER_TID: c_int = 0;
    let owner = [F_OWNER_TID, thread.as_raw_nonzero().get()];
    // SAFETY: `owner` has the layout of `struct f_owner_ex`, and is only read.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), F_SETOWN_EX, &raw const owner) })?;
    control(file, F_SETSIG, libc::SIGRTMIN())?;
    let kind = match kind {
        LeaseType::Read => libc::F_RDLCK,
        LeaseType::Write => libc::F_WRLCK,
    };
    control(file, libc::F_SETLEASE, kind).map(drop)
}

pub(crate) fn lease_of(file: BorrowedFd<'_>) -> Option<LeaseType> {
    match control(file, libc::F_GETLEASE, 0).ok()? as c_int {
        libc::F_RDLCK => Some(LeaseType::Read),
        libc::F_WRLCK => Some(LeaseType::Write),
        _ => None,
    }
}

pub(crate) fn end_lease(file: BorrowedFd<'_>) {
    // The kernel may have ended it already.
    let _ = control(file, libc::F_SETLEASE, libc::F_UNLCK);
}

/// Blocks the signals of leases on this thread, and gives a descriptor from which this thread can
/// read them. The kernel sends SIGIO when it cannot queue the other.
pub(crate) fn receive_lease_signals() -> Result<OwnedFd> {
    // SAFETY: a `sigset_t` is plain integers, and each call is given a pointer to a live one.
    let fd = checked(unsafe {
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGRTMIN());
        libc::sigaddset(&mut signals, libc::SIGIO);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
        libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
    })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as _) })
}

pub(crate) fn next_lease_signal(signals: BorrowedFd<'_>) -> Option<LeaseSignal> {
    let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(signals, &mut bytes).ok()?;
    // SAFETY: the structure is plain integers, and has the size of `bytes`.
    let signal: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
    Some(match signal.ssi_signo as c_int {
        libc::SIGIO => LeaseSignal::Overflow,
        _ => LeaseSignal::Broken(signal.ssi_fd),
    })
}

pub(crate) fn is_in_netgroup(netgroup: &CStr, host: &CStr) -> bool {
    unsafe extern "C" {
        fn innetgr(
            netgroup: *const c_char,
            host: *const c_char,
            user: *const c_char,
            domain: *const c_char,
        ) -> c_int;
    }
    let any = ptr::null();
    // SAFETY: both strings end in NUL, and null stands for any user and domain. Unlike
    // `getnetgrent`, glibc's `innetgr` keeps its state on the stack.
    unsafe { innetgr(netgroup.as_ptr(), host.as_ptr(), any, any) == 1 }
}

/// Whether the system's name service finds a netgroup. If not, `errno` is as its last source left it.
pub(crate) fn finds_netgroup(netgroup: &CStr) -> std::result::Result<(), CErrno> {
    unsafe extern "C" {
        fn setnetgrent(netgroup: *const c_char) -> c_int;
        fn endnetgrent();
    }
    CErrno::clear();
    // SAFETY: the string ends in NUL. glibc locks the state that these calls share, and nothing
    // here reads entries from it.
    unsafe {
        let (found, errno) = (setnetgrent(netgroup.as_ptr()), CErrno::last());
        endnetgrent();
        if found == 1 { Ok(()) } else { Err(errno) }
    }
}

/// Asks how many extents hold one byte of a file or directory.
pub(crate) fn map_extents_at(file: BorrowedFd<'_>, offset: u64) -> Result<()> {
    const FS_IOC_FIEMAP: libc::Ioctl = libc::_IOWR::<[u64; 4]>(b'f' as u32, 11);
    let mut request = [offset, 1, 0, 0];
    // SAFETY: the request reads and writes one `struct fiemap`, which has room for no extent.
    checked(unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, &raw mut request) }).map(drop)
}

/// A fanotify group whose events name the process, and hold no descriptor.
pub(crate) fn fanotify_group() -> Result<OwnedFd> {
    let flags = libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | libc::FAN_REPORT_FID;
    // SAFETY: no memory is passed.
    let fd = checked(unsafe { libc::fanotify_init(flags, 0) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as _) })
}

/// A fanotify group that can make opens wait. Reading an event waits for the file's write lease.
pub(crate) fn permission_group() -> Result<OwnedFd> {
    let unlimited = libc::FAN_UNLIMITED_QUEUE | libc::FAN_UNLIMITED_MARKS;
    let flags = libc::FAN_CLOEXEC | libc::FAN_NONBLOCK | libc::FAN_CLASS_CONTENT | unlimited;
    let of_events = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_LARGEFILE;
    // SAFETY: no memory is passed.
    let fd = checked(unsafe { libc::fanotify_init(flags, of_events as _) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let group = unsafe { OwnedFd::from_raw_fd(fd as _) };
    // A kernel that was built without permission events refuses their bit first.
    let (action, root) = (libc::FAN_MARK_REMOVE, (rustix::fs::CWD, c"/"));
    match fanotify_mark(group.as_fd(), action, libc::FAN_OPEN_PERM, root) {
        Err(Errno::INVAL) => Err(Errno::INVAL),
        _ => Ok(group),
    }
}

/// Adds or removes a `FAN_OPEN_PERM` mark. `file` must not be `O_PATH`.
pub(crate) fn mark_opens(group: BorrowedFd<'_>, action: u32, file: BorrowedFd<'_>) -> Result<()> {
    let (group, file, events) = (group.as_raw_fd(), file.as_raw_fd(), libc::FAN_OPEN_PERM);
    // SAFETY: the path may be null.
    checked(unsafe { libc::fanotify_mark(group, action, events, file, ptr::null()) }).map(drop)
}

/// The file and the process of the next open that waits for a [`permission_group`].
pub(crate) fn next_open_event(group: BorrowedFd<'_>) -> Option<(OwnedFd, u32)> {
    let mut bytes = [0u8; size_of::<libc::fanotify_event_metadata>()];
    (rustix::io::read(group, &mut bytes) == Ok(bytes.len())).then_some(())?;
    // SAFETY: the structure is plain integers, and has the size of `bytes`.
    let event: libc::fanotify_event_metadata = unsafe { std::mem::transmute(bytes) };
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    (event.fd >= 0).then(|| (unsafe { OwnedFd::from_raw_fd(event.fd) }, event.pid as u32))
}

/// Gives this thread a descriptor table of its own, with copies of `kept`. It needs Linux 5.9. The
/// thread must then neither use nor drop another thread's descriptor, nor hand over its own.
pub(crate) fn keep_only_descriptors(kept: impl Iterator<Item = RawFd>) -> Result<()> {
    let close = |first: u32, last: u32| {
        let flags = libc::CLOSE_RANGE_UNSHARE;
        // SAFETY: no memory is passed, and the flag leaves other threads' descriptors open.
        checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) }).map(drop)
    };
    let mut last = u32::MAX;
    let kept = std::collections::BTreeSet::from_iter(kept.map(|it| it as u32));
    // From the top, so that the kernel copies nothing above the highest.
    for &number in kept.iter().rev() {
        if number < last {
            close(number + 1, last)?;
        }
        last = number.saturating_sub(1);
    }
    if kept.contains(&0) {
        Ok(())
    } else {
        close(0, last)
    }
}

pub(crate) fn fanotify_mark(
    group: BorrowedFd<'_>,
    action: u32,
    events: u64,
    (directory, name): (BorrowedFd<'_>, &CStr),
) -> Result<()> {
    let (group, directory) = (group.as_raw_fd(), directory.as_raw_fd());
    // SAFETY: the only pointer is to a string that ends in NUL.
    let result = unsafe { libc::fanotify_mark(group, action, events, directory, name.as_ptr()) };
    checked(result).map(drop)
}

/// Takes a descriptor that the process was started with. Fails with EBADF for any other, and the
/// second time.
pub fn take_inherited(number: RawFd) -> std::io::Result<OwnedFd> {
    static TAKING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _taking = TAKING.lock();
    // SAFETY: no memory is passed, and a number that is not open only fails the call.
    let flags = checked(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if number <= libc::STDERR_FILENO || flags as c_int & libc::FD_CLOEXEC != 0 {
        return Err(Errno::BADF.into());
    }
    // SAFETY: it is open, and nothing owns it, since all that this program owns are closed on exec.
    let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
    rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
    Ok(descriptor)
}

/// The path that was given to `execve`, with its symlinks.
pub fn executed_path() -> Option<&'static CStr> {
    // SAFETY: the value is null, or points to a string that lasts as long as the process.
    unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const c_char;
        (!path.is_null()).then(|| CStr::from_ptr(path))
    }
}

/// How many of the bytes written to a TCP socket its peer has yet to acknowledge.
pub fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> std::io::Result<usize> {
    let mut bytes: c_int = 0;
    // SAFETY: the request writes one `int`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}
