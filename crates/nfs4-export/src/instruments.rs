//! Lets tests and benchmarks slow down or fail the file system. Without the cargo feature
//! `instruments`, none of it is compiled.

/// Shows a file system's hook, if it has one, the call that this thread is about to make.
macro_rules! run_hook {
    ($fs:expr, $call:ident { $field:ident: $value:expr }) => {{
        crate::threads::debug_assert_may_wait();
        #[cfg(feature = "instruments")]
        let outcome = $fs
            .context()
            .run_hook(crate::instruments::Call::$call { $field: $value });
        #[cfg(not(feature = "instruments"))]
        let outcome = {
            let _never_called = || _ = (&$fs, $value);
            Ok::<(), crate::error::Error>(())
        };
        outcome
    }};
}
pub(crate) use run_hook;

/// Sees system calls that may wait for the disk, on the thread that is about to make them.
#[cfg(feature = "instruments")]
pub trait Hook: Send + Sync {
    /// May block to hold the call up. An error is taken as the call's own.
    fn before(&self, call: Call<'_>) -> std::io::Result<()>;
}

/// A system call that is about to be made.
#[cfg(feature = "instruments")]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Call<'a> {
    /// Making a file of any type. The directory is not locked yet.
    Create { name: crate::name::Name<'a> },
    /// Checking an open, or opening a descriptor for reading or writing.
    Open { file: crate::handle::InodeKey },
    /// Reading a file's data.
    Read { file: crate::handle::InodeKey },
    /// Writing a file's data.
    Write { file: crate::handle::InodeKey },
    /// Releasing a mirrored lock, on a thread that may wait.
    Unlock { file: crate::handle::InodeKey },
    /// Syncing one file, or with `None` all the metadata of a file system.
    Flush {
        file: Option<crate::handle::InodeKey>,
    },
}
