//! Files that are on no disk: the pseudo directories, and the empty directory or file that a client
//! sees in place of a mount that it may not enter.

use super::Export;
use crate::attributes::{self, Attributes, FileType};
use crate::change::ChangeState;
use crate::durability::FsPools;
use crate::error::{Error, Result};
use crate::fs::{Descriptor, Filesystem, FsContext, Node};
use crate::handle::{FsIds, Handle, HandleKind, HandleOrigin, Signer, SubtreeId, stable_hash};
use crate::name::Name;
use crate::namespace::OpenEntry;
use crate::ops::Exports;
use crate::policy::Peer;
use crate::sys::KernelHandle;
use crate::threads::{Threads, Wait};
use rustix::fs::{self, Statx};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

const FILE_SYSTEM: u64 = u64::from_be_bytes(*b"pseudofs");
const NAME_ID_LEN: usize = 8;

/// What those directories stand on: the end of a pipe, so that any system call that takes one of
/// them for a real directory fails.
pub(crate) struct PseudoFs {
    fs: Arc<Filesystem>,
    pipe: Arc<Descriptor>,
    status: Statx,
    signer: Signer,
}

impl PseudoFs {
    pub(crate) const FS_IDS: FsIds = FsIds {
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
        let mut status = attributes::status_of(pipe.as_fd())?;
        status.stx_mode = fs::FileType::Directory.as_raw_mode() as u16 | 0o555;
        (status.stx_uid, status.stx_gid, status.stx_nlink) = (0, 0, 2);
        let pools = FsPools::new(threads);
        let fs = Filesystem::open(
            pipe.try_clone()?,
            (FILE_SYSTEM, Self::FS_IDS),
            pools,
            Arc::clone(context),
        )?;
        Ok(Self {
            pipe: Descriptor::uncounted(pipe),
            fs: Arc::new(fs),
            status,
            signer,
        })
    }

    pub(crate) fn pseudo_directory(&self, path_id: u64) -> Node {
        let origin = HandleOrigin {
            export_id: path_id,
            subtree: SubtreeId {
                file_system: path_id,
                tag: 0,
            },
            fs_ids: Self::FS_IDS,
        };
        self.node(&self.signer.sign(
            HandleKind::Pseudo,
            origin,
            path_id,
            &KernelHandle::new(0, &[]),
        ))
    }

    pub(crate) fn covered(&self, entry: OpenEntry<'_>) -> Result<Node> {
        let (parent, name) = (entry.directory.handle(), entry.name);
        let kind = match attributes::file_type(entry.status) {
            FileType::Directory => HandleKind::Covered,
            _ => HandleKind::CoveredFile,
        };
        let kernel = parent.kernel_handle();
        let bytes = [
            kernel.bytes(),
            &stable_hash(&[name.as_bytes()]).to_be_bytes(),
        ]
        .concat();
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
            (status.stx_mode, status.stx_nlink) =
                (fs::FileType::RegularFile.as_raw_mode() as u16, 1);
        }
        status
    }

    /// The handle of a covered directory's parent, which has yet to be verified.
    pub(crate) fn parent_of_covered(&self, covered: &Handle) -> Handle {
        let kernel = covered.kernel_handle();
        let bytes = &kernel.bytes()[..kernel.bytes().len().saturating_sub(NAME_ID_LEN)];
        self.signer.sign(
            HandleKind::File,
            covered.origin(),
            covered.key().inode,
            &KernelHandle::new(kernel.kind(), bytes),
        )
    }

    pub(crate) fn node(&self, handle: &Handle) -> Node {
        Node::with_base(
            handle.clone(),
            &self.status_of(handle),
            Arc::clone(&self.pipe),
            &self.fs,
            ChangeState::default(),
        )
    }
}

impl Handle {
    /// Whether it names a directory above the exports, to which every user has the same rights.
    pub fn is_pseudo(&self) -> bool {
        self.kind() == HandleKind::Pseudo
    }
}

impl Exports {
    /// They change when the table does.
    pub(crate) fn virtual_attributes(&self, directory: &Node) -> Result<Attributes> {
        let (loaded, key) = (self.table.load().loaded, directory.key());
        // Programs built for 32 bits cannot stat a file with a larger number.
        let fileid = u64::from((key.inode ^ key.generation) as u32 | 1 << 31);
        Ok(Attributes {
            atime: loaded,
            mtime: loaded,
            ctime: loaded,
            btime: None,
            fileid,
            mounted_on_fileid: fileid,
            ..Attributes::new(
                &self.pseudo_fs.status_of(directory.handle()),
                loaded.as_nanoseconds(),
                FILE_SYSTEM,
            )
        })
    }

    pub(crate) fn virtual_entry(
        &self,
        peer: &Peer,
        directory: &Node,
        name: Name<'_>,
        wait: Wait,
    ) -> Result<Node> {
        let table = self.table.load();
        let pseudo_node = table.pseudo_nodes.get(&directory.handle().export_id());
        let child = pseudo_node.and_then(|pseudo_node| {
            table
                .pseudo_nodes
                .get(pseudo_node.children.get(name.as_bytes())?)
        });
        let child = child.ok_or(Error::NoEnt)?;
        if let Some(export) = child.export_for(peer)
            && let Some(root) = self.enter(export, wait)?
        {
            return Ok(root);
        }
        child.pseudo_for(peer).cloned().ok_or(Error::NoEnt)
    }

    /// The names that `peer` sees, with their file ids. An export that is not there has none.
    pub(crate) fn virtual_entries(
        &self,
        peer: &Peer,
        directory: &Node,
    ) -> Result<Vec<(Box<[u8]>, u64)>> {
        let table = self.table.load();
        let Some(pseudo_node) = table.pseudo_nodes.get(&directory.handle().export_id()) else {
            return Ok(Vec::new());
        };
        let children = pseudo_node
            .children
            .iter()
            .map(|(name, id)| (name, &table.pseudo_nodes[id]));
        let is_shown = |export: &Arc<Export>| export.root().is_some() && export.is_for(peer);
        children
            .filter(|(_, child)| child.leads_to.iter().any(is_shown))
            .map(
                |(name, child)| match child.export_for(peer).and_then(Export::root) {
                    _ if child.is_undecided(peer) => Err(Error::Delay),
                    Some(root) => Ok((name.clone(), root.mounted_on)),
                    None => Ok((name.clone(), self.virtual_attributes(&child.pseudo)?.fileid)),
                },
            )
            .collect()
    }
}
