//! Files that are on no disk: the pseudo directories, and the empty directory or file that a client
//! sees in place of a mount that it may not enter.

use super::{Export, ExportTable};
use crate::attributes::Attributes;
use crate::change::ChangeState;
use crate::durability::SYNC_JOBS;
use crate::error::{Error, Result};
use crate::fs::{Descriptor, Filesystem, FsContext, FsPools, Node};
use crate::handle::{FsIds, Handle, HandleKind, HandleOrigin, Signer, SubtreeId, stable_hash};
use crate::policy::Peer;
use crate::resolve::OpenEntry;
use crate::sys::{self, FileType, KernelHandle};
use crate::threads::Threads;
use rustix::fs::{self, Statx};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

const FILE_SYSTEM: u64 = u64::from_be_bytes(*b"pseudofs");
const NAME_ID_LEN: usize = 8;

/// Pseudo directories are on no disk, so they share a dummy descriptor. It is the end of a pipe, so any
/// system call that takes it for a real directory fails.
pub(crate) struct PseudoFs {
    fs: Arc<Filesystem>,
    pipe: Arc<Descriptor>,
    status: Statx,
    signer: Signer,
}

impl PseudoFs {
    pub(super) const FS_IDS: FsIds = FsIds {
        index: u16::MAX,
        key: FILE_SYSTEM,
        fsid: FILE_SYSTEM,
    };

    pub(crate) fn new(
        context: &Arc<FsContext>,
        threads: &Threads,
        signer: Signer,
    ) -> io::Result<Self> {
        let (pipe, _) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        let mut status = sys::status_of(pipe.as_fd())?;
        status.stx_mode = fs::FileType::Directory.as_raw_mode() as u16 | 0o555;
        (status.stx_uid, status.stx_gid, status.stx_nlink) = (0, 0, 2);
        let (pools, context) = (FsPools::new(threads, SYNC_JOBS), Arc::clone(context));
        let fs = Filesystem::open(pipe.try_clone()?, FILE_SYSTEM, Self::FS_IDS, pools, context)?;
        Ok(Self {
            pipe: Descriptor::base(pipe, false, None),
            fs: Arc::new(fs),
            status,
            signer,
        })
    }

    pub(super) fn pseudo_directory(&self, path_id: u64) -> Node {
        let origin = HandleOrigin {
            export_id: path_id,
            subtree: SubtreeId::top(path_id),
            fs_ids: Self::FS_IDS,
        };
        let (kind, kernel) = (HandleKind::Pseudo, KernelHandle::new(0, &[]));
        self.node(&self.signer.sign(kind, origin, path_id, &kernel))
    }

    pub(crate) fn covered(&self, entry: OpenEntry<'_>) -> Result<Node> {
        let (parent, name) = (entry.directory.handle(), entry.name);
        let kind = match sys::file_type(entry.status) {
            FileType::Directory => HandleKind::Covered,
            _ => HandleKind::CoveredFile,
        };
        let kernel = parent.kernel_handle();
        let name_id = stable_hash(&[name.as_bytes()]).to_be_bytes();
        let bytes = [kernel.bytes(), &name_id].concat();
        if bytes.len() > KernelHandle::MAX_LEN {
            return Err(Error::Access);
        }
        let origin = HandleOrigin {
            fs_ids: Self::FS_IDS,
            ..parent.origin()
        };
        let kernel = KernelHandle::new(kernel.kind(), &bytes);
        Ok(self.node(&self.signer.sign(kind, origin, parent.key().inode, &kernel)))
    }

    /// The identity of the name that a covered file's handle was made for.
    pub(crate) fn covered_name_id(covered: &Handle) -> Option<u64> {
        let kernel = covered.kernel_handle();
        Some(u64::from_be_bytes(*kernel.bytes().last_chunk()?))
    }

    fn status_of(&self, handle: &Handle) -> Statx {
        let mut status = self.status;
        if handle.kind() == HandleKind::CoveredFile {
            status.stx_mode = fs::FileType::RegularFile.as_raw_mode() as u16;
            status.stx_nlink = 1;
        }
        status
    }

    /// The handle of a covered directory's parent, which has yet to be verified.
    pub(crate) fn parent_of_covered(&self, covered: &Handle) -> Handle {
        let kernel = covered.kernel_handle();
        let bytes = &kernel.bytes()[..kernel.bytes().len().saturating_sub(NAME_ID_LEN)];
        let kernel = KernelHandle::new(kernel.kind(), bytes);
        let (origin, inode) = (covered.origin(), covered.key().inode);
        self.signer.sign(HandleKind::File, origin, inode, &kernel)
    }

    pub(crate) fn node(&self, handle: &Handle) -> Node {
        let (status, change) = (self.status_of(handle), ChangeState::default());
        Node::with_base(handle.clone(), &status, self.pipe.clone(), &self.fs, change)
    }
}

impl ExportTable {
    /// The attributes of a pseudo directory or a covered mount point. They change when the table does.
    pub(crate) fn virtual_attributes(&self, directory: &Node) -> Result<Attributes> {
        let (loaded, key) = (self.snapshot().loaded, directory.key());
        // Programs built for 32 bits cannot stat a file with a larger number.
        let fileid = u64::from((key.inode ^ key.generation) as u32 | 1 << 31);
        let status = self.pseudo_fs.status_of(directory.handle());
        Ok(Attributes {
            atime: loaded,
            mtime: loaded,
            ctime: loaded,
            btime: None,
            fileid,
            mounted_on_fileid: fileid,
            ..Attributes::new(&status, loaded.as_nanoseconds(), FILE_SYSTEM)
        })
    }

    /// The names that `peer` sees, with their file ids. An export that is not being served is left out.
    pub(crate) fn virtual_entries(
        &self,
        peer: &Peer,
        directory: &Node,
    ) -> Result<Vec<(Box<[u8]>, u64)>> {
        let (table, mut entries) = (self.snapshot(), Vec::new());
        let is_shown = |export: &Arc<Export>| export.root().is_some() && export.is_for(peer);
        let parent = table.pseudo_node(directory.handle());
        for (name, id) in parent.into_iter().flat_map(|it| &it.children) {
            let child = &table.pseudo_nodes[id];
            if !child.leads_to.iter().any(is_shown) {
                continue;
            }
            let fileid = match child.export_for(peer).and_then(Export::root) {
                _ if child.is_undecided(peer) => return Err(Error::Delay),
                Some(root) => root.mounted_on,
                None => self.virtual_attributes(&child.pseudo)?.fileid,
            };
            entries.push((name.clone(), fileid));
        }
        Ok(entries)
    }
}
