//! Requests that need no open file, each beside its local call.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use nfs4_client::{Result, op};
use nfs4_wire::{Attributes, Bitmap, FileHandle, ReadDirArgs, ReadDirResult, Status};
use rustix::fs::Access;

use super::comparison::{Comparison, retry_while_delayed};
use super::step::{BetweenPages, Local, Request, User};
use super::tree::{FileId, MOUNT_POINTS, join, split};
use super::twin::{CHANGE, LIST, SEARCH, Stat, is_hidden, visible_names};

/// Room for about five entries.
const PAGE_BYTES: u32 = 512;

impl Comparison {
    /// Gives `None` if the request was not sent, or was rightly refused.
    pub async fn request(&mut self, user: User, request: Request) -> Option<()> {
        match request {
            Request::Lookup(path) => self.lookup(user, &path).await,
            Request::Getattr(path) => {
                let (handle, local) = (self.handle(user, &path).await?, self.twin.at(&path));
                (self.getattr(user, self.tree.id(&path)?, &handle, || local.metadata())).await
            }
            Request::List(path, between) => {
                let handle = self.directory(user, &path).await?;
                self.list(user, &path, &handle, between).await
            }
            Request::Open(path, intent, by) => self.open(user, &path, intent, by).await,
            Request::Mkdir(path, mode) => self.mkdir(user, &path, mode).await,
            Request::Remove(path) => self.remove(user, &path).await,
            Request::Rename(from, to) => self.rename(user, &from, &to).await,
            Request::Link(from, to) => self.link(user, &from, &to).await,
            Request::Chmod(path, mode) => self.chmod(user, &path, mode).await,
            Request::Truncate(path, size) => self.truncate(user, &path, size).await,
        }
    }

    pub async fn directory(&mut self, user: User, path: &str) -> Option<FileHandle> {
        self.tree.has_directory(path).then_some(())?;
        self.handle(user, path).await
    }

    pub async fn getattr(
        &mut self,
        user: User,
        file: FileId,
        handle: &FileHandle,
        stat: impl FnOnce() -> io::Result<Metadata>,
    ) -> Option<()> {
        let (client, quirks) = (self.client_as(user), self.twin.quirks);
        let answer =
            retry_while_delayed(async || client.getattr(handle, Stat::ATTRIBUTES).await).await;
        let (local, remote) = self.twin.call(user, |_| true, stat).beside(answer)?;
        let (expected, found) = (Stat::local(&local, quirks), Stat::remote(&remote, quirks));
        assert_eq!(expected, found, "the local result is on the left");
        (self.handles).note_change(handle, &remote, self.tree.version(file));
        Some(())
    }

    async fn lookup(&mut self, user: User, path: &str) -> Option<()> {
        let (client, (parent, name)) = (self.client_as(user), split(path));
        let (directory, local) = (self.directory(user, parent).await?, self.twin.at(path));
        let answer = retry_while_delayed(async || client.lookup(&directory, name).await).await;
        let may = |user| self.twin.allows(user, parent, SEARCH);
        let expected = self.twin.call(user, may, || local.metadata());
        let (_, handle) = expected.beside(answer)?;
        self.handles.learn(self.tree.id(path).unwrap(), &handle);
        Box::pin(self.request(user, Request::Getattr(path.into()))).await
    }

    /// Each name that was there at the start must come once, with its file's attributes.
    pub async fn list(
        &mut self,
        user: User,
        path: &str,
        directory: &FileHandle,
        between: BetweenPages,
    ) -> Option<()> {
        let (local, quirks) = (self.twin.at(path), self.twin.quirks);
        let may = |user| self.twin.allows(user, path, LIST);
        let expected = self.twin.call(user, may, || visible_names(&local));
        let first = self.page(user, directory, None).await;
        let (names, mut page) = expected.beside(first)?;
        let stat = |name: &str| Stat::local(&local.join(name).metadata().unwrap(), quirks);
        let mut due: BTreeSet<_> = names.iter().map(String::as_str).collect();
        loop {
            let mut files = Vec::new();
            for entry in &page.entries {
                let name = str::from_utf8(&entry.name).unwrap();
                if is_hidden(name) {
                    continue;
                }
                assert!(due.remove(name), "{name} is one too many");
                let found = Stat::remote(&Attributes::from_fattr(&entry.attrs).unwrap(), quirks);
                assert_eq!(stat(name), found, "the attributes of {name}");
                files.push(join(path, name));
            }
            files.retain(|path| self.tree.has_file(path) && !MOUNT_POINTS.contains(&&**path));
            for file in files {
                match between {
                    BetweenPages::Keep => {}
                    BetweenPages::Remove => drop(self.remove(user, &file).await),
                    BetweenPages::RemoveLocally => self.change_locally(Local::Remove(file)).await,
                }
            }
            if page.eof {
                assert!(due.is_empty(), "the listing skipped {due:?}");
                return Some(());
            }
            page = self.page(user, directory, Some(&page)).await.unwrap();
        }
    }

    async fn page(
        &self,
        user: User,
        directory: &FileHandle,
        last: Option<&ReadDirResult>,
    ) -> Result<ReadDirResult> {
        let page = ReadDirArgs {
            cookie: last.map_or(0, |page| page.entries.last().unwrap().cookie),
            verifier: last.map_or([0; 8], |page| page.verifier),
            dir_count: PAGE_BYTES,
            max_count: PAGE_BYTES,
            request: Bitmap::of(Stat::ATTRIBUTES),
        };
        let (client, ops) = (self.client_as(user), [op::put_fh(directory), page.into()]);
        let reply = retry_while_delayed(async || client.run(&ops).await).await?;
        reply.get().cloned()
    }

    async fn mkdir(&mut self, user: User, path: &str, mode: u32) -> Option<()> {
        let (client, (parent, name)) = (self.client_as(user), split(path));
        let (directory, local) = (self.directory(user, parent).await?, self.twin.at(path));
        let answer = retry_while_delayed(async || client.mkdir(&directory, name, mode).await).await;
        let may = |user| self.twin.allows(user, parent, CHANGE);
        let mkdir = || DirBuilder::new().mode(mode).create(local);
        let ((), handle) = self.twin.call(user, may, mkdir).beside(answer)?;
        self.handles.learn(self.tree.add(path, true), &handle);
        Some(())
    }

    async fn remove(&mut self, user: User, path: &str) -> Option<()> {
        let (client, (parent, name)) = (self.client_as(user), split(path));
        let (directory, local) = (self.directory(user, parent).await?, self.twin.at(path));
        self.await_hidden_files(path).await;
        let answer = retry_while_delayed(async || client.remove(&directory, name).await).await;
        let may = |user| self.twin.may_unlink(user, path);
        let is_directory = self.tree.has_directory(path);
        let expected = self.twin.call(user, may, || remove(&local, is_directory));
        let is_missing = self.tree.id(path).is_none();
        expected.or(Status::NOENT, is_missing).beside(answer)?;
        self.tree.remove(path);
        Some(())
    }

    async fn rename(&mut self, user: User, from: &str, to: &str) -> Option<()> {
        let (client, old, new) = (self.client_as(user), split(from), split(to));
        let source = self.directory(user, old.0).await?;
        let target = self.directory(user, new.0).await?;
        self.await_hidden_files(to).await;
        let answer =
            retry_while_delayed(async || client.rename(&source, old.1, &target, new.1).await).await;
        // A directory that gets another parent has its `..` rewritten.
        let is_rewritten = self.tree.has_directory(from) && old.0 != new.0;
        let may = |user| {
            self.twin.may_unlink(user, from)
                && self.twin.may_unlink(user, to)
                && (!is_rewritten || self.twin.allows(user, from, Access::WRITE_OK))
        };
        let paths = (self.twin.at(from), self.twin.at(to));
        let expected = self.twin.call(user, may, || fs::rename(paths.0, paths.1));
        // The kernel refuses a loop, and on FUSE a wrong type, before anyone asks about rights.
        let expected = expected.or(Status::ACCESS, !may(user));
        let crosses = self.twin.device(old.0) != self.twin.device(new.0);
        let expected = expected.or(Status::NOENT, self.tree.id(from).is_none());
        expected.or(Status::XDEV, crosses).beside(answer)?;
        self.note_rename(from, to);
        Some(())
    }

    async fn link(&mut self, user: User, from: &str, to: &str) -> Option<()> {
        let (client, (parent, name)) = (self.client_as(user), split(to));
        self.tree.has_file(from).then_some(())?;
        let handle = self.handle(user, from).await?;
        let directory = self.directory(user, parent).await?;
        let answer =
            retry_while_delayed(async || client.link(&handle, &directory, name).await).await;
        // As `fs.protected_hardlinks` has it.
        let may = |user| {
            let access = Access::READ_OK | Access::WRITE_OK;
            self.twin.allows(user, parent, CHANGE)
                && (self.twin.owns(user, from) || self.twin.allows(user, from, access))
        };
        let paths = (self.twin.at(from), self.twin.at(to));
        let link = || fs::hard_link(paths.0, paths.1);
        let crosses = self.twin.device(split(from).0) != self.twin.device(parent);
        let expected = self.twin.call(user, may, link);
        expected.or(Status::XDEV, crosses).beside(answer)?;
        let file = self.tree.id(from).unwrap();
        self.tree.link(file, to);
        if !self.twin.quirks.links_share_an_inode {
            // With two names in use, local results would depend on what the kernel has cached.
            let is_open = self.opens.iter().any(|open| open.file == file);
            let spare = if is_open { to } else { from };
            self.change_locally(Local::Remove(spare.into())).await;
        }
        Some(())
    }

    async fn chmod(&mut self, user: User, path: &str, mode: u32) -> Option<()> {
        let (handle, local) = (self.handle(user, path).await?, self.twin.at(path));
        let new = Attributes {
            mode: Some(mode),
            ..Attributes::default()
        };
        let client = self.client_as(user);
        let answer = retry_while_delayed(async || client.setattr(&handle, &new).await).await;
        let chmod = || fs::set_permissions(local, Permissions::from_mode(mode));
        let may = |user| self.twin.owns(user, path);
        self.twin.call(user, may, chmod).beside(answer).map(drop)
    }

    async fn truncate(&mut self, user: User, path: &str, size: u64) -> Option<()> {
        self.tree.has_file(path).then_some(())?;
        let (handle, local) = (self.handle(user, path).await?, self.twin.at(path));
        let new = Attributes {
            size: Some(size),
            ..Attributes::default()
        };
        let client = self.client_as(user);
        let answer = retry_while_delayed(async || client.setattr(&handle, &new).await).await;
        let truncate = || Ok(nix::unistd::truncate(&local, size as i64)?);
        let may = |user| self.twin.allows(user, path, Access::WRITE_OK);
        self.twin.call(user, may, truncate).beside(answer).map(drop)
    }
}

pub fn remove(path: &Path, is_directory: bool) -> io::Result<()> {
    if is_directory {
        fs::remove_dir(path)
    } else {
        fs::remove_file(path)
    }
}
