//! Naming a file in a warning.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nfs4_export::{Exports, Handle, Node, Wait};

use crate::runtime::Escaped;

/// The file's path, or if finding that would wait, its inode number and export.
pub(crate) fn show_file(exports: &Exports, handle: &Handle, node: Option<&Node>) -> String {
    let show = |path: &Path| Escaped(path.as_os_str().as_bytes()).to_string();
    let resolve = || exports.resolve(handle, Wait::Never).ok();
    let node = node.cloned().or_else(resolve);
    if let Some(Ok(path)) = node.map(|it| exports.current_path(&it, Wait::Never)) {
        return show(&path);
    }
    let inode = handle.key().inode;
    match exports.with_spec(handle.export_id(), |spec| spec.map(|it| show(&it.path))) {
        Some(export) => format!("inode {inode} in {export}"),
        None => format!("inode {inode}"),
    }
}
