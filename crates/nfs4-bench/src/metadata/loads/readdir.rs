//! One reader lists a large directory from end to end, again and again.

use anyhow::{Context, Result, ensure};
use nfs4_client::op::{put_fh, readdir};
use nfs4_wire::{DirEntry, ReadDirResult, Verifier};

use crate::metadata::attributes::{self, LONG_LISTING};
use crate::metadata::directories::FILE_PREFIX;
use crate::metadata::run::{Stream, User};
use crate::retry::retry;

const PAGE_BYTES: u32 = 64 << 10;

pub(super) struct Lister {
    user: User,
    /// The cookie and verifier of the next READDIR, or `None` at the start of a listing.
    position: Option<(u64, Verifier)>,
    /// By the number in the file's name.
    is_listed: Vec<bool>,
}

impl Lister {
    fn check(&mut self, entry: &DirEntry) -> Result<()> {
        let index = str::from_utf8(&entry.name)
            .ok()
            .and_then(|name| name.strip_prefix(FILE_PREFIX)?.parse::<usize>().ok())
            .filter(|&index| self.is_listed.get(index) == Some(&false))
            .with_context(|| format!("{:?} is unknown, or listed twice", entry.name))?;
        self.is_listed[index] = true;
        let inode = self.user.local.files[index].inode;
        attributes::check(&entry.attrs, LONG_LISTING, inode)
    }
}

impl Stream for Lister {
    async fn prepare(user: User) -> Result<Self> {
        Ok(Self {
            is_listed: vec![false; user.local.files.len()],
            position: None,
            user,
        })
    }

    async fn step(&mut self) -> Result<u64> {
        let (cookie, verifier) = self.position.unwrap_or_default();
        let readdir = readdir(cookie, verifier, PAGE_BYTES, LONG_LISTING);
        let ops = [put_fh(&self.user.directory), readdir];
        let reply = retry!(self.user.client.run(&ops))?;
        let page: &ReadDirResult = reply.get()?;
        page.entries.iter().try_for_each(|it| self.check(it))?;
        if page.eof {
            let is_complete = !self.is_listed.contains(&false);
            ensure!(is_complete, "the listing is incomplete");
            self.is_listed.fill(false);
            self.position = None;
        } else {
            let last = page.entries.last();
            let last = last.context("READDIR gave no entry and no end")?;
            self.position = Some((last.cookie, page.verifier));
        }
        Ok(page.entries.len() as u64)
    }

    fn may_stop(&self) -> bool {
        self.position.is_none()
    }
}
