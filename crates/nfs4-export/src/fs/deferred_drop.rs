//! Keeping the last reference to an open file from closing it on a thread that must never wait.

use super::Filesystem;

/// A value that keeps a file open.
pub(crate) trait OnDisk: Send + 'static {
    /// The file system that dropping the value can wait for.
    fn disk(&self) -> Option<&Filesystem>;
}

/// If dropped on a thread that must never wait, it hands the value to its file system's closing pool.
pub(crate) struct DeferredDrop<T: OnDisk>(Option<T>);

impl<T: OnDisk> DeferredDrop<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: OnDisk> std::ops::Deref for DeferredDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<T: OnDisk> Drop for DeferredDrop<T> {
    fn drop(&mut self) {
        if !crate::threads::this_thread_may_wait()
            && let Some(closers) = self.disk().map(|it| it.pools().closers())
        {
            let value = self.0.take();
            closers.submit(Box::new(move || drop(value)));
        }
    }
}
