//! One open descriptor, counted against the budget.

use super::atime::AtimeOption;
use super::budget::DescriptorPermit;
use super::{DeferredDrop, Filesystem, OnDisk};
use crate::sys;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

pub(crate) struct Descriptor {
    file: DeferredDrop<File>,
    pub(crate) can_write: bool,
    _permit: Option<DescriptorPermit>,
    pub(crate) atime: AtimeOption,
}

struct File {
    fd: OwnedFd,
    /// Set if the descriptor can outlive its node's reference to it, and so be dropped on any thread.
    fs: Option<Arc<Filesystem>>,
}

impl OnDisk for File {
    fn disk(&self) -> Option<&Filesystem> {
        self.fs.as_deref()
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.fd.as_fd()
    }
}

fn permit_on(fs: &Filesystem) -> DescriptorPermit {
    fs.context().budget().add_descriptor(fs.index())
}

impl Descriptor {
    fn with(file: File, can_write: bool, _permit: Option<DescriptorPermit>) -> Arc<Self> {
        Arc::new(Self {
            file: DeferredDrop::new(file),
            can_write,
            _permit,
            atime: AtimeOption::default(),
        })
    }

    /// A node's base descriptor, which is closed with the node. Without `fs` it is not counted.
    pub(crate) fn base(fd: OwnedFd, can_write: bool, fs: Option<&Filesystem>) -> Arc<Self> {
        let permit = fs.map(permit_on);
        Self::with(File { fd, fs: None }, can_write, permit)
    }

    /// A descriptor that can be replaced, so that a call on any thread may be the last to hold it.
    pub(super) fn replaceable(fd: OwnedFd, can_write: bool, fs: &Arc<Filesystem>) -> Arc<Self> {
        let permit = Some(permit_on(fs));
        let fs = Some(Arc::clone(fs));
        Self::with(File { fd, fs }, can_write, permit)
    }

    /// Makes the descriptor's number refer to what `other` does.
    pub(crate) fn redirect(&self, other: BorrowedFd<'_>) -> rustix::io::Result<()> {
        sys::redirect(&self.file.fd, other)
    }
}
