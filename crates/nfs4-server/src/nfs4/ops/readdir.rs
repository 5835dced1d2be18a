//! READDIR (RFC 8881 section 18.23).

use std::collections::HashMap;
use std::ops::ControlFlow;

use nfs4_export::acl::Ace;
use nfs4_export::{AbsentFs, Entry, Error, FileType, Handle, MayWait, Node};
use nfs4_wire::{Bitmap, ReadDirArgs, Status, Verifier, Writer, attr};

use super::{Compound, Outcome};
use crate::nfs4::attributes::{self, AttributeSource, FsAttributes};
use crate::request::Failure;
use crate::state::convert;

/// Cookies stay valid for as long as the directory exists, so there is nothing to verify.
const VERIFIER: Verifier = [0; 8];
/// The end of the list, and the `eof` flag.
const TRAILER_BYTES: usize = 8;
/// The attributes that need no look at the entry's file.
const IN_DIRECTORY: Bitmap = Bitmap::of(&[attr::RDATTR_ERROR, attr::MOUNTED_ON_FILEID]);
/// These may differ for an entry that is the root of another file system.
const OF_FILE_SYSTEM: Bitmap = FsAttributes::ATTRIBUTES.union(Bitmap::of(&[
    attr::SUPPORTED_ATTRS,
    attr::SUPPATTR_EXCLCREAT,
    attr::ACLSUPPORT,
    attr::MAXNAME,
    attr::CLONE_BLKSIZE,
    attr::XATTR_SUPPORT,
]));
const NEEDING_HANDLE: Bitmap = OF_FILE_SYSTEM.union(Bitmap::of(&[
    attr::ACL,
    attr::FILEHANDLE,
    attr::FS_LOCATIONS,
]));

const ENTRIES_BETWEEN_YIELDS: usize = 32;

/// The attributes that need the entry's file to be opened.
struct OpenedEntry {
    node: Node,
    acl: Option<Vec<Ace>>,
    file_system: FsAttributes,
}

/// One page of a listing.
struct Listing<'l> {
    directory: &'l Node,
    may_wait: MayWait,
    /// Whether the connection's listings may fill the cores, so that this one must yield now and
    /// then.
    must_yield: bool,
    wanted: Bitmap,
    asks_for_location: bool,
    file_system: FsAttributes,
    /// The sizes that the holders of write delegations have reported, by inode.
    queried: HashMap<u64, Option<u64>>,
    /// The files on the page whose holders have yet to be asked.
    to_query: Vec<Handle>,
}

impl Compound<'_> {
    pub(crate) async fn readdir(&mut self, args: ReadDirArgs) -> Outcome {
        let (_, directory, may_wait) = self.current_on_worker().await?;
        self.disk.wait_for_unsent_replies().await;
        let wanted = attributes::readable(args.request, self.minor())?;
        if args.cookie != 0 && args.verifier != VERIFIER {
            return Err(Status::NOT_SAME.into());
        }
        let file_system = self.fs_attributes(wanted, &directory).await?;
        let asked = args.max_count as usize;
        let room = self.reply_space();
        let end = self.reply.position()
            + asked
                .min(room)
                .min(self.service.settings.limits.payload_bytes());

        let mut listing = Listing {
            directory: &directory,
            may_wait,
            must_yield: false,
            wanted,
            asks_for_location: attributes::asks_for_location(args.request, self.minor()),
            file_system,
            queried: HashMap::new(),
            to_query: Vec::new(),
        };
        let start = self.reply.position();
        let filled = loop {
            let mut page = std::mem::take(&mut *self.reply);
            let fill = |must_yield| {
                listing.must_yield = must_yield;
                self.fill_page(&mut page, end, args.cookie, &mut listing)
            };
            let file_system = directory.handle().file_system_index();
            let filled = self.task.with_listing_permit(file_system, fill).await;
            *self.reply = page;
            if filled.is_err() || listing.to_query.is_empty() {
                break filled;
            }
            self.reply.truncate(start);
            let files = std::mem::take(&mut listing.to_query);
            (listing.queried)
                .extend(Box::pin(self.delegated_attributes().query_holders(&files)).await?);
            self.current_on_worker().await?;
        };
        match filled {
            // The session's reply limit was exceeded, and not the request's `maxcount`.
            Err(failure) if failure.status == Status::TOOSMALL && room < asked => {
                Ok(self.require_reply_space(asked)?)
            }
            filled => filled,
        }
    }

    fn fill_page(
        &self,
        page: &mut Writer,
        end: usize,
        cookie: u64,
        listing: &mut Listing<'_>,
    ) -> Outcome {
        page.put(&VERIFIER);
        let first = page.position();
        let (mut page_end, mut failure) = (first, None);
        let mut entries = 0;
        let eof = self.exports.readdir(
            &self.current()?.caller,
            listing.directory,
            cookie,
            listing.may_wait,
            |entry| {
                entries += 1;
                if listing.must_yield && entries % ENTRIES_BETWEEN_YIELDS == 0 {
                    std::thread::yield_now();
                }
                let start = page.position();
                page.put(&true);
                page.put(&entry.cookie);
                page.put_opaque(entry.name.as_bytes());
                let described = match entry.absent() {
                    Some(absent) => put_absent(page, &absent, listing),
                    None => self
                        .put_present(page, entry, listing)
                        .map_err(Failure::from),
                };
                match described {
                    Ok(()) if page.position() + TRAILER_BYTES <= end => {
                        if entry.can_end_page {
                            page_end = page.position();
                        }
                        return ControlFlow::Continue(());
                    }
                    Ok(()) => {}
                    Err(error) if error.status == Status::NOENT => {
                        page.truncate(start);
                        return ControlFlow::Continue(());
                    }
                    Err(error) => failure = Some(error),
                }
                page.truncate(page_end);
                ControlFlow::Break(())
            },
        )?;
        if let Some(error) = failure {
            return Err(error);
        }
        if (page.position() == first && !eof) || page.position() + TRAILER_BYTES > end {
            return Err(Status::TOOSMALL.into());
        }
        page.put(&false);
        page.put(&eof);
        Ok(())
    }

    fn open_entry(
        &self,
        handle: &Handle,
        wanted: Bitmap,
        may_wait: MayWait,
    ) -> Result<OpenedEntry, Error> {
        let open = || {
            let node = self.exports.resolve(handle, may_wait.into())?;
            let acl = wanted
                .contains(attr::ACL)
                .then(|| self.exports.acl(&node, may_wait));
            Ok(OpenedEntry {
                acl: acl.transpose()?.flatten(),
                file_system: FsAttributes::fetch(self.exports, &node, wanted, may_wait)?,
                node,
            })
        };
        match open() {
            Err(Error::Stale) => Err(Error::NoEnt),
            opened => opened,
        }
    }

    fn put_present(
        &self,
        page: &mut Writer,
        entry: &Entry<'_>,
        listing: &mut Listing<'_>,
    ) -> Result<(), Error> {
        let (wanted, may_wait) = (listing.wanted, listing.may_wait);
        if wanted.is_subset(IN_DIRECTORY) {
            let examined = (!entry.is_fileid_exact).then(|| entry.attributes());
            let fileid = match examined {
                Some(Ok(file)) => file.mounted_on_fileid,
                Some(Err(Error::NoEnt)) => return Err(Error::NoEnt),
                // Listing a directory's names needs no permission to search it.
                Some(Err(_)) | None => entry.fileid,
            };
            put_bare(page, wanted, Status::OK, fileid);
            return Ok(());
        }
        let with_handle = || {
            let (handle, file) = entry.handle_and_attributes()?;
            Ok((Some(handle), file))
        };
        let examined = match wanted.intersects(NEEDING_HANDLE) {
            true => with_handle(),
            false => entry.attributes().and_then(|file| {
                match self
                    .delegated_attributes()
                    .may_have_holder(wanted, file.fileid)
                {
                    true => with_handle(),
                    false => Ok((None, file)),
                }
            }),
        };
        let examined = examined.and_then(|(handle, file)| {
            // Any directory can fold case on its own.
            let may_differ = |handle: &Handle| {
                file.file_type == FileType::Directory
                    || !handle.shares_subtree_with(listing.directory.handle())
            };
            let opened = handle
                .as_ref()
                .filter(|handle| {
                    wanted.contains(attr::ACL)
                        || (wanted.intersects(OF_FILE_SYSTEM) && may_differ(handle))
                })
                .map(|handle| self.open_entry(handle, wanted, may_wait))
                .transpose()?;
            let fs_root = handle
                .as_ref()
                .filter(|_| wanted.contains(attr::FS_LOCATIONS))
                .map(|handle| {
                    self.exports
                        .file_system_root(self.sender.peer(), handle, may_wait)
                })
                .transpose()?;
            Ok((handle, file, opened, fs_root))
        });
        match examined {
            Ok((handle, mut file, opened, fs_root)) => {
                let (node, file_system, acl) = match &opened {
                    Some(it) => (&it.node, &it.file_system, it.acl.as_deref()),
                    None => (listing.directory, &listing.file_system, None),
                };
                let handle = handle.as_ref();
                if let Some(handle) = handle.filter(|_| {
                    self.delegated_attributes()
                        .may_have_holder(wanted, file.fileid)
                }) {
                    match listing.queried.get(&handle.key().inode) {
                        Some(size) => file.size = size.unwrap_or(file.size),
                        None if self
                            .delegated_attributes()
                            .foreign_write_delegation(convert::file_key(handle.key()))
                            .is_some() =>
                        {
                            listing.to_query.push(handle.clone())
                        }
                        None => {}
                    }
                }
                AttributeSource {
                    handle,
                    fs_root: fs_root.as_deref(),
                    ..self.attribute_source(node, &file, file_system, acl)
                }
                .encode(wanted, page);
            }
            Err(error) if error != Error::NoEnt && wanted.contains(attr::RDATTR_ERROR) => {
                let status = Failure::from(error).status;
                put_bare(page, wanted & IN_DIRECTORY, status, entry.fileid);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// RFC 8881 section 11.4.2.
fn put_absent(page: &mut Writer, absent: &AbsentFs, listing: &Listing<'_>) -> Outcome {
    let status = if listing.asks_for_location {
        Status::OK
    } else if listing.wanted.contains(attr::RDATTR_ERROR) {
        Status::MOVED
    } else {
        return Err(Status::MOVED.into());
    };
    page.put(&attributes::of_absent(absent, listing.wanted, status));
    Ok(())
}

fn put_bare(page: &mut Writer, wanted: Bitmap, status: Status, fileid: u64) {
    let has_status = wanted.contains(attr::RDATTR_ERROR);
    let has_fileid = wanted.contains(attr::MOUNTED_ON_FILEID);
    page.put(&wanted);
    page.put(&(4 * u32::from(has_status) + 8 * u32::from(has_fileid)));
    if has_status {
        page.put(&status);
    }
    if has_fileid {
        page.put(&fileid);
    }
}
