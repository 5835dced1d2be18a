//! Listing directories.

use crate::change::SETTLED;
use crate::sys::kernel_allows;
use crate::{Attributes, Caller, Error, Exports, Handle, Name, Node, Result, attributes};
use rustix::fs::{self, Access, AtFlags, OFlags, RawDir, SeekFrom};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;

/// Cookies 0, 1 and 2 are reserved, so the kernel's offsets are moved up by this much.
const FIRST_COOKIE: u64 = 3;
/// ext4's offset for the end of a directory. It stays as it is, since the Linux client uses
/// cookies as signed file positions.
const LAST_COOKIE: u64 = i64::MAX as u64;

/// One entry of a directory.
pub struct Entry<'a> {
    pub name: Name<'a>,
    /// Continues the listing after this entry, even if entries are removed meanwhile.
    pub cookie: u64,
    /// The inode number in the directory, known without a system call.
    pub fileid: u64,
    exports: &'a Exports,
    directory: &'a Node,
    may_search: Result<()>,
}

impl Entry<'_> {
    /// Fails with `NoEnt` if the entry has just been removed: leave it out then.
    pub fn attributes(&self) -> Result<Attributes> {
        let volume = self.directory.volume();
        if !volume.fine_ctime {
            return Ok(self.handle_and_attributes()?.1);
        }
        self.may_search?;
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let status = fs::statx(
            self.directory.fd(),
            self.name.as_bytes(),
            flags,
            attributes::WANTED,
        )?;
        self.exports.permit_entry(volume, &status)?;
        Ok(Attributes::new(
            &status,
            attributes::ctime(&status).wrapping_add(SETTLED),
            volume,
        ))
    }

    /// Like [`Entry::attributes`], at the cost of more system calls. It caches no descriptor.
    pub fn handle_and_attributes(&self) -> Result<(Handle, Attributes)> {
        self.may_search?;
        let volume = self.directory.volume();
        let found = self.exports.find_entry(self.directory, self.name)?;
        let (status, change) = match self.exports.cache.status_and_change(&found, volume) {
            Err(Error::Stale) => Err(Error::NoEnt),
            other => other,
        }?;
        self.exports
            .index_entry(self.directory, self.name, status.stx_ino);
        Ok((found.handle, Attributes::new(&status, change, volume)))
    }
}

impl Exports {
    /// Shows `visit` the entries after `cookie` (0 for all) until it breaks off. Returns whether
    /// it accepted every one, which is the end of the directory.
    pub fn readdir(
        &self,
        caller: &Caller,
        directory: &Node,
        cookie: u64,
        mut visit: impl FnMut(&Entry<'_>) -> ControlFlow<()>,
    ) -> Result<bool> {
        directory.require_directory()?;
        let offset = match cookie {
            0 | LAST_COOKIE => cookie,
            FIRST_COOKIE..LAST_COOKIE => cookie - FIRST_COOKIE,
            _ => return Err(Error::BadCookie),
        };
        directory.status()?;
        // A descriptor has one position, so each listing needs its own.
        let (listing, may_search) = self.credentials.act_as(caller, || {
            let listing = directory.reopen(OFlags::RDONLY | OFlags::DIRECTORY)?;
            Ok((
                listing,
                kernel_allows(directory.fd(), Access::EXEC_OK).map_err(Error::from),
            ))
        })?;
        if offset != 0 {
            fs::seek(&listing, SeekFrom::Start(offset)).map_err(|_| Error::BadCookie)?;
        }
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(&listing, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let Ok(name) = Name::new(entry.file_name().to_bytes()) else {
                continue;
            };
            if self.state_dir.is_at(directory.volume().device, entry.ino()) {
                continue;
            }
            let entry = Entry {
                name,
                cookie: entry
                    .next_entry_cookie()
                    .saturating_add(FIRST_COOKIE)
                    .min(LAST_COOKIE),
                fileid: entry.ino(),
                exports: self,
                directory,
                may_search,
            };
            if visit(&entry).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
