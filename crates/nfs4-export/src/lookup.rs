//! Going from a directory to its entries and its parent.

use crate::handle::Origin;
use crate::node::Found;
use crate::volume::Volume;
use crate::{Caller, Error, Exports, Name, Node, Result, Wait, attributes};
use rustix::fs::{self, Mode, OFlags, ResolveFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) const ENTRY_FLAGS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
pub(crate) const STAY_INSIDE: ResolveFlags = ResolveFlags::NO_SYMLINKS
    .union(ResolveFlags::NO_XDEV)
    .union(ResolveFlags::BENEATH);

impl Exports {
    /// Finds an entry. Mount points and subvolumes are not entered: they give `Access`.
    pub fn lookup(
        &self,
        caller: &Caller,
        directory: &Node,
        name: Name<'_>,
        wait: Wait,
    ) -> Result<Node> {
        directory.require_traversable()?;
        directory.volume().permit(wait)?;
        self.cache.make_room(wait)?;
        let opened = self
            .credentials
            .act_as(caller, || open_entry(directory, name, wait));
        if let Err(Error::NoEnt) = opened {
            directory.status()?;
        }
        Ok(self.adopt_entry(directory, name, self.identify(directory, opened?)?))
    }

    /// Finds a directory's parent. There is none for the export's root, nor outside the export.
    pub fn parent(&self, caller: &Caller, directory: &Node) -> Result<Node> {
        directory.require_traversable()?;
        directory.status()?;
        let root = self.with_export(directory.handle(), |export| export.root.clone())?;
        if directory.key() == root.key() {
            return Err(Error::NoEnt);
        }
        self.cache.make_room(Wait::Allowed)?;
        let parent = self
            .credentials
            .act_as(caller, || open_parent(directory.fd()))?;
        if self.levels_below(&root, parent.as_fd())? == 0 {
            return Ok(root);
        }
        Ok(self
            .cache
            .adopt(self.identify(directory, parent)?, directory.volume()))
    }

    /// Climbs to the root, because a directory keeps its handle when it is moved out of the export.
    fn levels_below(&self, root: &Node, start: BorrowedFd<'_>) -> Result<usize> {
        let mut reached: Option<OwnedFd> = None;
        let mut previous = None;
        let mut levels = 0;
        loop {
            let directory = reached.as_ref().map_or(start, AsFd::as_fd);
            let status = attributes::status_of(directory)?;
            let same_device = (status.stx_dev_major, status.stx_dev_minor) == root.volume().device;
            if same_device && status.stx_ino == root.key().inode {
                return Ok(levels);
            }
            if !same_device || self.state_dir.is(&status) || previous == Some(status.stx_ino) {
                return Err(Error::NoEnt);
            }
            previous = Some(status.stx_ino);
            reached = Some(open_parent(directory)?);
            levels += 1;
        }
    }

    /// Refuses the files that clients may not reach.
    pub(crate) fn permit_entry(&self, volume: &Volume, status: &Statx) -> Result<()> {
        if self.state_dir.is(status) {
            Err(Error::NoEnt)
        } else if volume.is_boundary(status) {
            Err(Error::Access)
        } else {
            Ok(())
        }
    }

    /// Gives a handle to a file of the same export as `neighbour`. Every handle but the root's
    /// is made here.
    pub(crate) fn identify(&self, neighbour: &Node, fd: OwnedFd) -> Result<Found> {
        let volume = neighbour.volume();
        let status = attributes::status_of(fd.as_fd())?;
        self.permit_entry(volume, &status)?;
        let origin = Origin {
            export_id: neighbour.handle().export_id(),
            file_system_id: volume.id,
            file_system_index: volume.index,
        };
        let handle = self.signer.sign(
            origin,
            status.stx_ino,
            &volume.kernel_handle(fd.as_fd(), &status)?,
        );
        Ok(Found {
            fd,
            read_write: false,
            status,
            handle,
        })
    }

    /// Finds an entry with the rights of this thread, without caching it.
    pub(crate) fn find_entry(&self, directory: &Node, name: Name<'_>) -> Result<Found> {
        self.identify(directory, open_entry(directory, name, Wait::Allowed)?)
    }

    pub(crate) fn adopt_entry(&self, directory: &Node, name: Name<'_>, found: Found) -> Node {
        self.index_entry(directory, name, found.status.stx_ino);
        self.cache.adopt(found, directory.volume())
    }

    pub(crate) fn index_entry(&self, directory: &Node, name: Name<'_>, inode: u64) {
        self.update_index(directory, |index| {
            index.note_entry(directory.key().inode, name, inode)
        });
    }
}

fn open_entry(directory: &Node, name: Name<'_>, wait: Wait) -> Result<OwnedFd> {
    let how = match wait {
        Wait::Never => STAY_INSIDE | ResolveFlags::CACHED,
        Wait::Allowed => STAY_INSIDE,
    };
    fs::openat2(
        directory.fd(),
        name.as_bytes(),
        ENTRY_FLAGS,
        Mode::empty(),
        how,
    )
    .map_err(|errno| match errno {
        // Kernels before 5.12 do not know the flag.
        Errno::AGAIN | Errno::INVAL if wait == Wait::Never => Error::WouldBlock,
        Errno::XDEV => Error::Access,
        _ => errno.into(),
    })
}

fn open_parent(directory: BorrowedFd<'_>) -> Result<OwnedFd> {
    fs::openat2(
        directory,
        c"..",
        ENTRY_FLAGS,
        Mode::empty(),
        ResolveFlags::NO_XDEV,
    )
    .map_err(|errno| match errno {
        Errno::XDEV => Error::NoEnt,
        _ => errno.into(),
    })
}
