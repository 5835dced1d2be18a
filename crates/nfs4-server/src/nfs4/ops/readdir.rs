//! READDIR (RFC 8881 section 18.23).

use std::collections::HashMap;
use std::ops::ControlFlow;

use nfs4_export::acl::Ace;
use nfs4_export::{Entry, Error};

use super::*;
use crate::nfs4::attributes::FsAttributes;

/// Cookies stay valid for as long as the directory exists, so there is nothing to verify.
pub(super) const VERIFIER: Verifier = [0; 8];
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
    cookie: u64,
    /// The position in the reply that the page must not pass.
    end: usize,
    may_wait: MayWait,
    /// Set if the connection's listings may fill the cores.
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
        let is_continuable = args.cookie == 0 || args.verifier == VERIFIER;
        require(is_continuable, Status::NOT_SAME)?;
        let file_system = self.fs_attributes(wanted, &directory).await?;
        let (asked, room) = (args.max_count as usize, self.reply_space());
        let payload = self.service.settings.limits.payload_bytes();
        let start = self.reply.position();

        let mut listing = Listing {
            directory: &directory,
            cookie: args.cookie,
            end: start + asked.min(room).min(payload),
            may_wait,
            must_yield: false,
            wanted,
            asks_for_location: attributes::asks_for_location(args.request, self.minor()),
            file_system,
            queried: HashMap::new(),
            to_query: Vec::new(),
        };
        let filled = loop {
            let mut page = std::mem::take(&mut *self.reply);
            let fill = |must_yield| {
                listing.must_yield = must_yield;
                self.fill_page(&mut page, &mut listing)
            };
            let file_system = directory.handle().file_system_index();
            let filled = self.task.with_listing_permit(file_system, fill).await;
            *self.reply = page;
            if filled.is_err() || listing.to_query.is_empty() {
                break filled;
            }
            self.reply.truncate(start);
            let files = std::mem::take(&mut listing.to_query);
            let sizes = Box::pin(self.delegated_attributes().query_holders(&files)).await?;
            listing.queried.extend(sizes);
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

    fn fill_page(&self, page: &mut Writer, listing: &mut Listing<'_>) -> Outcome {
        let Listing {
            directory,
            cookie,
            end,
            may_wait,
            ..
        } = *listing;
        page.put(&VERIFIER);
        let first = page.position();
        let (mut page_end, mut failure, mut entries) = (first, None, 0);
        let visit = |entry: &Entry<'_>| {
            entries += 1;
            if listing.must_yield && entries % ENTRIES_BETWEEN_YIELDS == 0 {
                std::thread::yield_now();
            }
            let start = page.position();
            match self.put_entry(page, entry, listing) {
                Ok(()) if page.position() + TRAILER_BYTES <= end => {
                    if entry.can_end_page {
                        page_end = page.position();
                    }
                    if !listing.must_yield {
                        entry.expect_more((end - page.position()) / (page.position() - start));
                    }
                }
                Err(error) if error.status == Status::NOENT => page.truncate(start),
                full_or_failed => {
                    failure = full_or_failed.err();
                    page.truncate(page_end);
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        };
        let (exports, caller) = (self.exports, &self.current()?.caller);
        let eof = exports.readdir(caller, directory, cookie, may_wait, visit)?;
        failure.map_or(Ok(()), Err)?;
        let fits = (eof || page.position() != first) && page.position() + TRAILER_BYTES <= end;
        require(fits, Status::TOOSMALL)?;
        page.put(&false);
        page.put(&eof);
        Ok(())
    }

    fn put_entry(
        &self,
        page: &mut Writer,
        entry: &Entry<'_>,
        listing: &mut Listing<'_>,
    ) -> Outcome {
        let wanted = listing.wanted;
        page.put(&true);
        page.put(&entry.cookie);
        page.put_opaque(entry.name.as_bytes());
        if let Some(absent) = entry.absent() {
            // RFC 8881 section 11.4.2.
            let status = match listing.asks_for_location {
                true => Status::OK,
                false if wanted.contains(attr::RDATTR_ERROR) => Status::MOVED,
                false => return Err(Status::MOVED.into()),
            };
            page.put(&attributes::of_absent(&absent, wanted, status));
        } else if wanted.is_subset(IN_DIRECTORY) {
            let fileid = match (!entry.is_fileid_exact).then(|| entry.attributes()) {
                Some(Ok(file)) => file.mounted_on_fileid,
                Some(Err(Error::NoEnt)) => return Err(Status::NOENT.into()),
                // Listing a directory's names needs no permission to search it.
                Some(Err(_)) | None => entry.fileid,
            };
            put_bare(page, wanted, Status::OK, fileid);
        } else if let Err(error) = self.put_attributes(page, entry, listing) {
            if error == Error::NoEnt || !wanted.contains(attr::RDATTR_ERROR) {
                return Err(error.into());
            }
            let status = Failure::from(error).status;
            put_bare(page, wanted & IN_DIRECTORY, status, entry.fileid);
        }
        Ok(())
    }

    fn open_entry(&self, handle: &Handle, listing: &Listing<'_>) -> Result<OpenedEntry, Error> {
        let (wanted, may_wait) = (listing.wanted, listing.may_wait);
        let node = self.exports.resolve(handle, may_wait.into())?;
        Ok(OpenedEntry {
            acl: match wanted.contains(attr::ACL) {
                true => self.exports.acl(&node, may_wait)?,
                false => None,
            },
            file_system: FsAttributes::fetch(self.exports, &node, wanted, may_wait)?,
            node,
        })
    }

    /// Looks at the entry's file, and writes nothing if that fails.
    fn put_attributes(
        &self,
        page: &mut Writer,
        entry: &Entry<'_>,
        listing: &mut Listing<'_>,
    ) -> Result<(), Error> {
        let (wanted, delegated) = (listing.wanted, self.delegated_attributes());
        if !wanted.intersects(NEEDING_HANDLE) {
            let file = entry.attributes()?;
            if !delegated.may_have_holder(wanted, file.fileid) {
                let mut source =
                    self.attribute_source(listing.directory, &file, &listing.file_system, None);
                source.handle = None;
                source.encode(wanted, page);
                return Ok(());
            }
        }
        let (handle, mut file) = entry.handle_and_attributes()?;
        // Any directory can fold case on its own.
        let may_differ = || {
            file.file_type == FileType::Directory
                || !handle.shares_subtree_with(listing.directory.handle())
        };
        let (mut opened, mut fs_root) = (None, None);
        if wanted.contains(attr::ACL) || (wanted.intersects(OF_FILE_SYSTEM) && may_differ()) {
            opened = match self.open_entry(&handle, listing) {
                Err(Error::Stale) => return Err(Error::NoEnt),
                opened => Some(opened?),
            };
        }
        if wanted.contains(attr::FS_LOCATIONS) {
            let (peer, may_wait) = (self.sender.peer(), listing.may_wait);
            fs_root = Some(self.exports.file_system_root(peer, &handle, may_wait)?);
        }
        if delegated.may_have_holder(wanted, file.fileid) {
            let key = convert::file_key(handle.key());
            if let Some(size) = listing.queried.get(&key.inode) {
                file.size = size.unwrap_or(file.size);
            } else if delegated.foreign_delegation(key).is_some() {
                listing.to_query.push(handle.clone());
            }
        }
        let mut source = match &opened {
            Some(it) => self.attribute_source(&it.node, &file, &it.file_system, it.acl.as_deref()),
            None => self.attribute_source(listing.directory, &file, &listing.file_system, None),
        };
        (source.handle, source.fs_root) = (Some(&handle), fs_root.as_deref());
        source.encode(wanted, page);
        Ok(())
    }
}

/// Writes a `fattr4` of attributes from [`IN_DIRECTORY`].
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
