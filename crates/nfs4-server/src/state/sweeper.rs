//! The sweep that keeps descriptors and mirrored locks in step with the state, once a second, also
//! as disks become unavailable and return.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use nfs4_export::{BlockingPool, Error, FileType, MayWait};
use nfs4_state::{FileKey, FileRef, Modes, OpenedBy};
use parking_lot::Mutex;

use super::{Backend, FileData, ServerHost, convert, descriptors};
use crate::runtime::clock;
use crate::runtime::workers::Task;

/// For how many sweeps a running WRITE may keep a file's write descriptor open.
const CLOSING_ATTEMPTS: u8 = 60;

/// An export path that hangs keeps one thread, and the next pass skips that path.
const PATH_THREADS: usize = 64;

pub(crate) struct DescriptorSweeper {
    /// The files that have state, but no descriptor or mirrored locks because their disk is
    /// unavailable.
    to_reopen: SegQueue<FileKey>,
    /// The files that may no longer be written, with the attempts that are left.
    writers_to_close: SegQueue<(FileKey, u8)>,
    /// The running jobs, by file system index. A job may hang, and is not started again for the
    /// same file system meanwhile.
    running: Mutex<HashSet<(SweepJob, usize)>>,
    path_followers: Arc<BlockingPool>,
    backend: Arc<Backend>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SweepJob {
    Release,
    Reopen,
    CloseWriters,
}

/// Removes an entry from [`DescriptorSweeper::running`] when its job ends, even by a panic.
struct Running(Arc<DescriptorSweeper>, (SweepJob, usize));

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
    }
}

impl DescriptorSweeper {
    pub(crate) fn new(backend: Arc<Backend>) -> Self {
        let threads = backend.exports.threads();
        Self {
            to_reopen: SegQueue::new(),
            writers_to_close: SegQueue::new(),
            running: Mutex::default(),
            path_followers: BlockingPool::for_closures(threads, None, PATH_THREADS),
            backend,
        }
    }

    pub(crate) fn reopen_when_back(&self, key: FileKey, file: &FileData) {
        file.unavailable.set(true);
        self.to_reopen.push(key);
    }

    pub(crate) fn close_writer_later(&self, file: FileKey) {
        self.writers_to_close.push((file, CLOSING_ATTEMPTS));
    }

    /// Called once a second. Work that may wait for an exported disk goes to workers.
    pub(crate) fn sweep(self: &Arc<Self>) {
        let Backend { state, exports, .. } = &*self.backend;
        let unavailable =
            exports.sweep(|key| descriptors::needed_access(state, convert::file_key(key)));
        let unavailable: Vec<_> = (unavailable.into_iter())
            .filter_map(|key| state.file(convert::file_key(key)))
            .collect();
        // Queued here and not only by the job: a later sweep does not report a file without a pin,
        // and an earlier job may still be running on its disk.
        for file in unavailable.iter().filter(|file| !file.unavailable.is_set()) {
            self.reopen_when_back(file.key(), file);
        }
        let files = unavailable.into_iter().map(|file| (file, ()));
        self.start_on_each_disk(SweepJob::Release, files, Self::release_files);

        if exports.has_paths_to_follow() && !self.path_followers.has_queued_jobs() {
            let backend = Arc::clone(&self.backend);
            #[expect(clippy::disallowed_methods, reason = "the pool has no other jobs")]
            let follow = move || backend.exports.follow_paths(MayWait::here());
            self.path_followers.submit(Box::new(follow));
        }

        let keys: HashSet<_> = std::iter::from_fn(|| self.to_reopen.pop()).collect();
        let files = (keys.into_iter()).filter_map(|key| Some((state.file(key)?, ())));
        for (file, ()) in self.start_on_each_disk(SweepJob::Reopen, files, Self::reopen_files) {
            self.to_reopen.push(file.key());
        }

        let due = std::iter::from_fn(|| self.writers_to_close.pop());
        let files = due.filter_map(|(key, attempts)| Some((state.file(key)?, attempts)));
        let left = self.start_on_each_disk(SweepJob::CloseWriters, files, Self::close_writers);
        for (file, attempts) in left {
            self.writers_to_close.push((file.key(), attempts));
        }
    }

    /// Starts a job on the workers of each file system that has some of `files`. Returns the files
    /// of the file systems on which that job is still running.
    fn start_on_each_disk<T: Send + 'static, F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        job: SweepJob,
        files: impl Iterator<Item = (FileRef<ServerHost>, T)>,
        run: fn(Arc<Self>, Files<T>, MayWait) -> F,
    ) -> Files<T> {
        let mut by_disk = HashMap::<_, Files<T>>::new();
        for (file, detail) in files {
            if let Some(disk) = file.handle.get().map(|it| it.file_system_index()) {
                by_disk.entry(disk).or_default().push((file, detail));
            }
        }
        let mut left = Vec::new();
        for (disk, files) in by_disk {
            if !self.running.lock().insert((job, disk)) {
                left.extend(files);
                continue;
            }
            let running = Running(Arc::clone(self), (job, disk));
            Task::start(Arc::clone(&self.backend), move |task| async move {
                let may_wait = task.control().move_to(disk).await;
                run(Arc::clone(&running.0), files, may_wait).await;
                drop(running);
            });
        }
        left
    }

    /// Lets go of files whose disk has become unavailable, so that it can be unmounted.
    async fn release_files(self: Arc<Self>, files: Files<()>, _: MayWait) {
        let state = &self.backend.state;
        for (file, ()) in &files {
            file.unpin();
            self.reopen_when_back(file.key(), file);
            // No kernel lease can back a delegation on an unavailable disk.
            state.recall(file.key(), clock::now());
            for delegation in state.delegations().recalled(file.key()) {
                delegation.lease.store(None);
                delegation.directory_watch.store(None);
            }
        }
    }

    async fn close_writers(self: Arc<Self>, files: Files<u8>, may_wait: MayWait) {
        for (file, attempts) in files {
            let key = convert::export_key(file.key());
            if self.backend.exports.close_writer(key, may_wait).is_err() && attempts > 1 {
                self.writers_to_close.push((file.key(), attempts - 1));
            }
        }
    }

    async fn reopen_files(self: Arc<Self>, files: Files<()>, may_wait: MayWait) {
        let Backend { state, exports, .. } = &*self.backend;
        let mut refused = HashMap::new();
        for (file, ()) in files {
            let Some(handle) = file.handle.get() else {
                continue;
            };
            let outcome = exports.resolve(handle, may_wait.into()).and_then(|node| {
                if node.file_type() == FileType::Directory {
                    return Ok(());
                }
                let openers = file.unavailable.check_opens(exports, &node, may_wait)?;
                if !openers.is_empty() {
                    refused.insert(file.key(), openers);
                }
                let access = convert::open_access(file.access());
                node.raise_open_access(access);
                exports.open_descriptor(&node, access, may_wait.into())?;
                let has_locks = file.with_few_locked_ranges(|held| held.next().is_some());
                if state.config().mirror_locks && has_locks != Some(false) {
                    file.unavailable.note_unmirrored();
                    state.request_mirror_update(file.key());
                }
                Ok(())
            });
            match outcome {
                Err(Error::Unavailable | Error::Delay | Error::Searching) => {
                    self.reopen_when_back(file.key(), &file);
                }
                _ => file.unavailable.set(false),
            }
        }
        if !refused.is_empty() {
            let allowed = |file: &FileRef<ServerHost>, by: &OpenedBy| {
                let is_refused = refused.get(&file.key()).is_some_and(|it| it.contains(by));
                if is_refused { Modes::NONE } else { Modes::BOTH }
            };
            state.clients().revoke_unless(allowed, clock::now()).await;
        }
    }
}

type Files<T> = Vec<(FileRef<ServerHost>, T)>;
