//! Everyday operations on files and directories.

use bytes::Bytes;
use nfs4_wire::{
    AccessArgs, AccessResult, Attributes, Bitmap, ChangeInfo, CommitResult, CreateKind,
    DelegReturnArgs, Fattr, FileHandle, LinkResult, Op, ReadDirResult, ReadLinkResult, ReadResult,
    RemoveResult, RenameResult, SetAttrResult, Stability, StateId, Verifier, WriteResult,
};

use crate::op::{self, put_fh};
use crate::{Client, Error, Reply, Result};

const READDIR_PAGE: u32 = 32 << 10;

/// A name in a directory, with the attributes that were asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub name: Bytes,
    pub cookie: u64,
    pub attributes: Attributes,
}

impl Client {
    /// Runs PUTFH and one operation.
    async fn run_on(&self, file: &FileHandle, op: impl Into<Op>) -> Result<Reply> {
        self.run([put_fh(file), op.into()]).await
    }

    pub async fn root(&self) -> Result<FileHandle> {
        self.run([Op::PutRootFh, Op::GetFh]).await?.handle()
    }

    /// Looks up one name, which is sent as it is.
    pub async fn lookup(&self, dir: &FileHandle, name: impl AsRef<[u8]>) -> Result<FileHandle> {
        let ops = [put_fh(dir), op::lookup(name), Op::GetFh];
        self.run(ops).await?.handle()
    }

    /// Follows a path from the root.
    pub async fn lookup_path(&self, path: &str) -> Result<FileHandle> {
        let mut handle = self.root().await?;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            handle = self.lookup(&handle, name).await?;
        }
        Ok(handle)
    }

    /// Takes the numbers in [`nfs4_wire::attr`].
    pub async fn getattr(&self, file: &FileHandle, attrs: &[u32]) -> Result<Attributes> {
        self.run_on(file, op::getattr(attrs)).await?.attributes()
    }

    /// Sets attributes under the anonymous stateid, and returns which were set.
    pub async fn setattr(&self, file: &FileHandle, attributes: &Attributes) -> Result<Bitmap> {
        let setattr = op::setattr(StateId::ANONYMOUS, attributes);
        let reply = self.run_on(file, setattr).await?;
        Ok(reply.get::<SetAttrResult>()?.attrs_set)
    }

    pub async fn access(&self, file: &FileHandle, access: u32) -> Result<AccessResult> {
        Ok(*self.run_on(file, AccessArgs { access }).await?.get()?)
    }

    /// Makes anything but a regular file, for which there is [`create_file`](Self::create_file).
    pub async fn create(
        &self,
        dir: &FileHandle,
        name: impl AsRef<[u8]>,
        kind: CreateKind,
        attrs: Fattr,
    ) -> Result<FileHandle> {
        let ops = [put_fh(dir), op::create(name, kind, attrs), Op::GetFh];
        self.run(ops).await?.handle()
    }

    pub async fn mkdir(
        &self,
        dir: &FileHandle,
        name: impl AsRef<[u8]>,
        mode: u32,
    ) -> Result<FileHandle> {
        self.create(dir, name, CreateKind::Directory, op::mode(mode))
            .await
    }

    pub async fn symlink(
        &self,
        dir: &FileHandle,
        name: impl AsRef<[u8]>,
        target: impl AsRef<[u8]>,
    ) -> Result<FileHandle> {
        let kind = CreateKind::Symlink(op::owned(target));
        self.create(dir, name, kind, op::mode(0o777)).await
    }

    pub async fn readlink(&self, link: &FileHandle) -> Result<Bytes> {
        let reply = self.run_on(link, Op::ReadLink).await?;
        Ok(reply.get::<ReadLinkResult>()?.target.clone())
    }

    pub async fn link(
        &self,
        file: &FileHandle,
        dir: &FileHandle,
        name: impl AsRef<[u8]>,
    ) -> Result<ChangeInfo> {
        let ops = [put_fh(file), Op::SaveFh, put_fh(dir), op::link(name)];
        Ok(self.run(ops).await?.get::<LinkResult>()?.change_info)
    }

    pub async fn remove(&self, dir: &FileHandle, name: impl AsRef<[u8]>) -> Result<ChangeInfo> {
        let reply = self.run_on(dir, op::remove(name)).await?;
        Ok(reply.get::<RemoveResult>()?.change_info)
    }

    pub async fn rename(
        &self,
        old_dir: &FileHandle,
        old_name: impl AsRef<[u8]>,
        new_dir: &FileHandle,
        new_name: impl AsRef<[u8]>,
    ) -> Result<RenameResult> {
        let rename = op::rename(old_name, new_name);
        let ops = [put_fh(old_dir), Op::SaveFh, put_fh(new_dir), rename];
        self.run(ops).await?.get().cloned()
    }

    /// Lists a whole directory, page by page.
    pub async fn readdir(&self, dir: &FileHandle, attrs: &[u32]) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut verifier = Verifier::default();
        loop {
            let cookie = entries.last().map_or(0, |entry| entry.cookie);
            let readdir = op::readdir(cookie, verifier, READDIR_PAGE, Bitmap::of(attrs));
            let reply = self.run_on(dir, readdir).await?;
            let page: &ReadDirResult = reply.get()?;
            for entry in &page.entries {
                let attributes = Attributes::from_fattr(&entry.attrs)?;
                entries.push(Entry {
                    name: entry.name.clone(),
                    cookie: entry.cookie,
                    attributes,
                });
            }
            if page.eof {
                return Ok(entries);
            }
            if page.entries.is_empty() {
                return Err(Error::BadReply("READDIR gave no entry and no end".into()));
            }
            verifier = page.verifier;
        }
    }

    /// One READ.
    pub async fn read(
        &self,
        file: &FileHandle,
        stateid: StateId,
        offset: u64,
        count: u32,
    ) -> Result<ReadResult> {
        let ops = [put_fh(file), op::read(stateid, offset, count)];
        self.run(ops).await?.get().cloned()
    }

    /// One WRITE.
    pub async fn write(
        &self,
        file: &FileHandle,
        stateid: StateId,
        offset: u64,
        data: impl Into<Bytes>,
        stable: Stability,
    ) -> Result<WriteResult> {
        let ops = [put_fh(file), op::write(stateid, offset, data, stable)];
        self.run(ops).await?.get().copied()
    }

    /// Commits the whole file, and returns the write verifier.
    pub async fn commit(&self, file: &FileHandle) -> Result<Verifier> {
        let reply = self.run_on(file, op::commit()).await?;
        Ok(reply.get::<CommitResult>()?.verifier)
    }

    pub async fn return_delegation(&self, file: &FileHandle, stateid: StateId) -> Result<()> {
        let ops = [put_fh(file), DelegReturnArgs { stateid }.into()];
        self.run(&ops).await.map(drop)
    }
}
