//! One reader lists a large directory from end to end, again and again.

use anyhow::{Context, Result, ensure};
use nfs4_client::op::put_fh;
use nfs4_wire::{DirEntry, ReadDirArgs, ReadDirResult, Verifier};

use crate::metadata::Round;
use crate::metadata::attributes::{self, LONG_LISTING};
use crate::metadata::directories::FILE_PREFIX;
use crate::metadata::run::{RowRun, Stream, User};
use crate::retry::retry;

const PAGE_BYTES: u32 = 64 << 10;

pub(super) async fn measure(run: &RowRun<'_>) -> Result<Round> {
    let (client, users) = run.populate().await?;
    let mut streams = users.into_iter().map(Lister::new).collect();
    let round = run.warm_and_time(&mut streams, 1).await?;
    client.destroy().await?;
    Ok(round)
}

struct Lister {
    user: User,
    /// The cookie and verifier of the next READDIR, or `None` at the start of a listing.
    position: Option<(u64, Verifier)>,
    /// By the number in the file's name.
    is_listed: Vec<bool>,
}

impl Lister {
    fn new(user: User) -> Self {
        Self {
            is_listed: vec![false; user.local.files.len()],
            position: None,
            user,
        }
    }

    fn check(&mut self, entry: &DirEntry) -> Result<()> {
        let index = str::from_utf8(&entry.name)
            .ok()
            .and_then(|name| name.strip_prefix(FILE_PREFIX)?.parse::<usize>().ok())
            .filter(|&index| self.is_listed.get(index) == Some(&false))
            .with_context(|| format!("{:?} is unknown, or listed twice", entry.name))?;
        self.is_listed[index] = true;
        attributes::check(
            &entry.attrs,
            LONG_LISTING,
            self.user.local.files[index].inode,
        )
    }
}

impl Stream for Lister {
    async fn step(&mut self) -> Result<u64> {
        let (cookie, verifier) = self.position.unwrap_or_default();
        let args = ReadDirArgs {
            cookie,
            verifier,
            dir_count: PAGE_BYTES,
            max_count: PAGE_BYTES,
            request: LONG_LISTING,
        };
        let ops = [put_fh(&self.user.directory), args.into()];
        let reply = retry!(self.user.client.run(&ops))?;
        let page: &ReadDirResult = reply.get()?;
        page.entries
            .iter()
            .try_for_each(|entry| self.check(entry))?;
        if page.eof {
            ensure!(
                !self.is_listed.contains(&false),
                "the listing is incomplete"
            );
            self.is_listed.fill(false);
            self.position = None;
        } else {
            let last = page
                .entries
                .last()
                .context("READDIR gave no entry and no end")?;
            self.position = Some((last.cookie, page.verifier));
        }
        Ok(page.entries.len() as u64)
    }

    fn may_stop(&self) -> bool {
        self.position.is_none()
    }
}
