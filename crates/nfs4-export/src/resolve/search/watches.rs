//! Knowing which directories have gained no entry, without looking at them.

use rustc_hash::FxHashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Delegations and the user's other programs draw on the same limits.
const MAX_INSTANCES: usize = 16;
static MAX_WATCHES: LazyLock<usize> = LazyLock::new(|| {
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
    let limit = limit.ok().and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(8192) / 2
});

static INSTANCES: AtomicUsize = AtomicUsize::new(0);
static WATCHES: AtomicUsize = AtomicUsize::new(0);

/// A watch ends with its first event, so a busy directory costs no more. None keeps a mount busy.
#[derive(Default)]
pub(super) struct Watches {
    inotify: Option<OwnedFd>,
    /// Each directory's number, and its watch descriptor.
    by_number: FxHashMap<u64, i32>,
    by_watch: FxHashMap<i32, u64>,
}

impl Watches {
    /// Whether a directory had gained no entry by the last [`Self::read_events`].
    pub(super) fn contains(&self, number: u64) -> bool {
        self.by_number.contains_key(&number)
    }

    /// Returns whether there was room.
    pub(super) fn add(&mut self, directory: BorrowedFd<'_>, number: u64) -> bool {
        if WATCHES.load(Relaxed) >= *MAX_WATCHES {
            return false;
        }
        if self.inotify.is_none() && INSTANCES.load(Relaxed) < MAX_INSTANCES {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            INSTANCES.fetch_add(self.inotify.is_some().into(), Relaxed);
        }
        let path = crate::sys::proc_path(directory);
        let events = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONESHOT;
        let added = (self.inotify.as_ref()).map(|it| inotify::add_watch(it, path, events));
        let Some(Ok(watch)) = added else {
            return false;
        };
        self.forget(watch);
        self.by_watch.insert(watch, number);
        self.by_number.insert(number, watch);
        WATCHES.fetch_add(1, Relaxed);
        true
    }

    pub(super) fn remove(&mut self, number: u64) {
        if let (Some(inotify), Some(&watch)) = (&self.inotify, self.by_number.get(&number)) {
            let _ = inotify::remove_watch(inotify, watch);
            self.forget(watch);
        }
    }

    /// Forgets the directories that have gained an entry, been removed or been unmounted.
    pub(super) fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else {
            return;
        };
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let (mut reader, mut ended) = (inotify::Reader::new(inotify, &mut buffer), Vec::new());
        let has_all_events = loop {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => break false,
                Ok(event) => ended.push(event.wd()),
                Err(errno) => break errno == Errno::AGAIN,
            }
        };
        match has_all_events {
            true => ended.into_iter().for_each(|watch| self.forget(watch)),
            false => *self = Self::default(),
        }
    }

    fn forget(&mut self, watch: i32) {
        if let Some(number) = self.by_watch.remove(&watch) {
            self.by_number.remove(&number);
            WATCHES.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        INSTANCES.fetch_sub(self.inotify.is_some().into(), Relaxed);
        WATCHES.fetch_sub(self.by_watch.len(), Relaxed);
    }
}
