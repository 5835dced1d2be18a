//! LINK.

use super::*;

impl Exports {
    pub fn link(
        &self,
        caller: &ExportCaller,
        file: &Node,
        directory: &Node,
        name: Name<'_>,
        observer: Option<&dyn NameObserver>,
        may_wait: MayWait,
    ) -> Result<Changed> {
        may_wait.check();
        directory.require_directory()?;
        if file.file_type() == FileType::Directory {
            return Err(Error::IsDir);
        }
        caller.require_writable()?;
        file.require_same_subtree(directory)?;
        file.status()?;
        // Finding a name that the kernel has lost can take long, so it comes before the lock.
        let found = observer.and_then(|_| self.current_path(file, may_wait.into()).ok());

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
            let (to, flags) = (directory.fd(), AtFlags::SYMLINK_FOLLOW);
            Ok(fs::linkat(descriptors, link, to, name.as_bytes(), flags)?)
        })?;
        drop(own);
        self.report(observer, None, || NameChange {
            kind: NameChangeKind::Linked {
                source: self.current_path(file, Wait::Never).ok().or(found.clone()),
                inode: file.key().inode,
            },
            file_type: file.file_type(),
            entry: self.entry_path(directory, name),
        });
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
