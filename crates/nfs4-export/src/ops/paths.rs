//! The paths of files that requests use, for logs.

use super::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// What the kernel appends to a name that has been removed.
const DELETED: &[u8] = b" (deleted)";

impl Exports {
    /// Where a file is now, or was before it was removed. Only a file whose name the kernel has
    /// lost, and no directory, is searched for. After `Searching`, ask again.
    pub fn current_path(&self, file: &Node, wait: Wait) -> Result<Arc<Path>> {
        if file.is_virtual() {
            let table = self.table.snapshot();
            let pseudo_node = table.pseudo_node(file.handle()).ok_or(Error::NoEnt)?;
            return Ok(pseudo_node.path.as_path().into());
        }
        let (path, is_directory) = (file.kernel_path()?, file.file_type() == FileType::Directory);
        let text = path.as_os_str().as_bytes();
        // The kernel may not know the name of a file that was opened by handle.
        let is_nameless = text == b"/" && !is_directory;
        let former = text.strip_suffix(DELETED);
        if !is_nameless && former.is_none() {
            return Ok(path);
        }
        if wait == Wait::Never {
            return Err(Error::WouldBlock);
        }
        let former = former.map(|it| Arc::<Path>::from(Path::new(OsStr::from_bytes(it))));
        let former = former.filter(|it| it.parent().is_some());
        if file.status().is_err() || file.is_removed() {
            return former.ok_or(Error::Stale);
        }
        if is_directory || (former.is_some() && !file.has_deleted_path()) {
            return Ok(path);
        }
        let subtree = self.subtrees.subtree_of(file.handle(), wait)?;
        match self.resolver.locate(&subtree, file.handle()) {
            Ok(found) => Ok(subtree.path_of(found.fd.as_fd())?.into()),
            Err(Error::Searching) => Err(Error::Searching),
            Err(error) => former.ok_or(error),
        }
    }
}
