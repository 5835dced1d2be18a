//! PUTFH and PUTROOTFH: from a handle's bytes to its file.

use super::*;

impl Exports {
    /// Checks that bytes are a handle of this server's, without a system call.
    pub fn verify(&self, bytes: &[u8]) -> Result<Handle> {
        self.namespace.verify(bytes)
    }

    /// Finds a handle's file. A cached one costs no system call, so if a local program has just
    /// removed it, it is the next operation that answers `Stale`.
    pub fn resolve(&self, handle: &Handle, wait: Wait) -> Result<Node> {
        self.namespace.resolve(handle, wait)
    }

    /// The handle that a client starts from.
    pub fn root(&self, peer: &Peer, wait: Wait) -> Result<Handle> {
        Ok(self.namespace.root_node(peer, wait)?.handle().clone())
    }

    /// The directory above all exports, which is on no disk.
    pub fn pseudo_root(&self) -> Handle {
        self.table.snapshot().pseudo_root().pseudo.handle().clone()
    }

    /// The index of the pseudo file system. Its workers take long work that waits for no disk.
    pub fn pseudo_fs_index(&self) -> usize {
        self.pseudo_root().file_system_index()
    }
}
