//! LINK.

use super::remove::require_same_export;
use super::{Changed, Exports};
use crate::access::Need;
use crate::change::ChangeInfo;
use crate::coherence::OwnChange;
use crate::credentials::ExportCaller;
use crate::durability::Flush;
use crate::error::{Error, Result};
use crate::fs::Node;
use crate::name::Name;
use crate::sys::FileType;
use crate::threads::MayWait;
use rustix::fs::{self, AtFlags};

impl Exports {
    /// Gives `file` another name.
    pub fn link(
        &self,
        caller: &ExportCaller,
        file: &Node,
        directory: &Node,
        name: Name<'_>,
        may_wait: MayWait,
    ) -> Result<Changed> {
        may_wait.check();
        directory.require_directory()?;
        if file.file_type() == FileType::Directory {
            return Err(Error::IsDir);
        }
        caller.require_writable()?;
        require_same_export(file, directory)?;
        file.status()?;

        let update = directory.lock_for_update();
        let before = directory.change()?;
        let own = OwnChange::of_links(file, 1);
        let need = Need::Link {
            file,
            directory,
            name,
        };
        self.access.act_for(caller, need, || {
            let (descriptors, link) = file.proc_link();
            Ok(fs::linkat(
                descriptors,
                link,
                directory.fd(),
                name.as_bytes(),
                AtFlags::SYMLINK_FOLLOW,
            )?)
        })?;
        drop(own);
        directory.note_change();
        file.note_change();
        let after = directory.change()?;
        drop(update);

        self.resolver.index_entry(directory, name, file.key().inode);
        Ok(Changed {
            directory_change: ChangeInfo { before, after },
            flush: Flush::of_metadata(caller, &[file, directory]),
        })
    }
}
