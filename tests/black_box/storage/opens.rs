//! Open files, each beside a local descriptor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use nfs4_client::{LockOwner, Open, OpenFile, OpenOwner, Outcome, op};
use nfs4_wire::flags::share_access;
use nfs4_wire::{Attributes, CloseArgs, LockType, OpenClaim, Stability, Status, attr};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use rustix::fs::Access;

use super::comparison::{Comparison, retry_while_delayed, wait_until};
use super::step::{Intent, Lock, OnOpen, OpenBy, User};
use super::tree::{FileId, split};
use super::twin::{CHANGE, SEARCH};

/// Each has an open owner and a lock owner of its own, as each descriptor has its own OFD locks.
pub struct Opened {
    pub file: FileId,
    user: User,
    intent: Intent,
    owner: OpenOwner,
    locker: LockOwner,
    remote: OpenFile,
    local: File,
    inode: (u64, u64),
    locks: BTreeMap<u64, LockType>,
}

impl Drop for Opened {
    /// Another test's child may hold a copy of the descriptor for a moment.
    fn drop(&mut self) {
        for &byte in self.locks.keys() {
            let _ = lock_locally(&self.local, byte, Lock::Release);
        }
    }
}

impl Comparison {
    pub async fn open(&mut self, user: User, path: &str, intent: Intent, by: OpenBy) -> Option<()> {
        (!self.tree.has_directory(path)).then_some(())?;
        let (parent, name) = split(path);
        let (current, claim) = match by {
            OpenBy::Handle => (self.handle(user, path).await?, OpenClaim::Fh),
            _ => {
                let claim = OpenClaim::Null(name.to_string().into());
                (self.directory(user, parent).await?, claim)
            }
        };
        let mut options = File::options();
        options.read(intent.reads()).write(intent.writes());
        let how = match by {
            OpenBy::Name | OpenBy::Handle => share(intent),
            OpenBy::Create(mode) => {
                options.custom_flags(libc::O_CREAT).mode(mode);
                share(intent).create(mode)
            }
            OpenBy::CreateNew(mode) => {
                (options.custom_flags(libc::O_CREAT | libc::O_EXCL)).mode(mode);
                share(intent).create_new(mode)
            }
        };
        let client = self.client_as(user);
        let mut owner = client.open_owner(self.unique_text());
        let open = async || owner.open_claim(&current, claim.clone(), how.clone()).await;
        let answer = retry_while_delayed(open).await;

        let (existing, local) = (self.tree.id(path), self.twin.at(path));
        let may = |user| match (existing, by) {
            (Some(_), OpenBy::CreateNew(_)) | (None, OpenBy::Name) => {
                self.twin.allows(user, parent, SEARCH)
            }
            (Some(_), _) => self.twin.allows(user, path, access(intent)),
            (None, _) => self.twin.allows(user, parent, CHANGE),
        };
        let expected = self.twin.call(user, may, || options.open(local));
        let cannot_read = existing.is_some() && !self.twin.allows(user, path, Access::READ_OK);
        let expected = expected.or(Status::ACCESS, intent.reads() && cannot_read);
        let (local, remote) = expected.beside(answer)?;
        let file = existing.unwrap_or_else(|| self.tree.add(path, false));
        self.handles.learn(file, &remote.handle);
        let status = local.metadata().unwrap();
        let inode = (status.dev(), status.ino());
        if existing.is_none() && self.twin.server != User::Root {
            self.twin.creators.insert(inode, user);
        }
        self.opens.push(Opened {
            file,
            user,
            intent,
            owner,
            locker: client.lock_owner(self.unique_text()),
            remote,
            local,
            inode,
            locks: BTreeMap::new(),
        });
        if existing.is_none() {
            // Its contents tell it from other files.
            self.on_open(self.opens.len() - 1, OnOpen::Write(0)).await;
        }
        Some(())
    }

    pub async fn on_open(&mut self, index: usize, action: OnOpen) {
        let open = &self.opens[index];
        let (user, file, local) = (open.user, open.file, &open.local);
        let (handle, stateid) = (open.remote.handle.clone(), open.remote.stateid);
        let client = self.client_as(user);
        match action {
            OnOpen::Read if open.intent.reads() => {
                let answer =
                    retry_while_delayed(async || client.read(&handle, stateid, 0, 4096).await)
                        .await;
                let read = || {
                    let mut data = vec![0; 4096];
                    let count = local.read_at(&mut data, 0)?;
                    Ok(bytes::Bytes::copy_from_slice(&data[..count]))
                };
                let expected = self.twin.call(user, |_| true, read);
                expected.equals(answer.map(|read| read.data));
            }
            OnOpen::Write(offset) if open.intent.writes() => {
                let text = self.unique_text();
                let stable = [Stability::Unstable, Stability::FileSync][offset as usize % 2];
                let write =
                    async || (client.write(&handle, stateid, offset, text.clone(), stable)).await;
                let answer = retry_while_delayed(write)
                    .await
                    .map(|written| written.count as usize);
                let write = || local.write_at(text.as_bytes(), offset);
                if self.twin.call(user, |_| true, write).equals(answer) {
                    self.tree.note_write(file);
                }
            }
            OnOpen::Truncate(size) if open.intent.writes() => {
                let new = Attributes {
                    size: Some(size),
                    ..Attributes::default()
                };
                let ops = [op::put_fh(&handle), op::setattr(stateid, &new)];
                let answer = retry_while_delayed(async || client.run(&ops).await).await;
                let expected = self.twin.call(user, |_| true, || local.set_len(size));
                expected.beside(answer);
            }
            OnOpen::Read | OnOpen::Write(_) | OnOpen::Truncate(_) => {}
            OnOpen::Getattr => {
                let local = local.try_clone().unwrap();
                self.getattr(user, file, &handle, || local.metadata()).await;
            }
            OnOpen::Lock(byte, lock) => self.lock(index, byte, lock).await,
            OnOpen::Close => self.close(index).await,
        }
    }

    pub async fn close_all(&mut self, applies: impl Fn(FileId) -> bool) {
        while let Some(index) = self.opens.iter().position(|open| applies(open.file)) {
            self.close(index).await;
        }
    }

    /// After a restart. The reclaim must succeed for each file that could be opened anew.
    pub async fn reclaim_all(&mut self) {
        for mut open in std::mem::take(&mut self.opens) {
            let client = self.client_as(open.user);
            open.owner = client.open_owner(open.owner.owner.owner.clone());
            open.locker = client.lock_owner(open.locker.owner.owner.clone());
            let (handle, how) = (open.remote.handle.clone(), share(open.intent));
            let answer =
                retry_while_delayed(async || open.owner.reclaim(&handle, how.clone()).await).await;
            let could_open = self.tree.path(open.file).is_some_and(|path| {
                let may = |user| self.twin.allows(user, &path, access(open.intent));
                self.twin.is_reachable(open.user, &path) && may(open.user) && may(self.twin.server)
            });
            let has_lapsed = answer.status() == Status::STALE && self.handles.may_be_stale(&handle);
            if answer.is_err() && (has_lapsed || !could_open) {
                continue;
            }
            let path = self.tree.path(open.file);
            open.remote = answer.unwrap_or_else(|error| panic!("reclaiming {path:?}: {error}"));
            let exists = path.is_some() || self.tree.is_covered(open.file);
            assert!(exists, "a file that is gone was reclaimed");
            open.locker.reclaim = true;
            for (&byte, &kind) in &open.locks {
                let (owner, remote) = (&mut open.owner, &open.remote);
                let lock = async || open.locker.lock(owner, remote, kind, byte, 1).await;
                retry_while_delayed(lock).await.unwrap();
            }
            open.locker.reclaim = false;
            self.opens.push(open);
        }
        self.client.reclaim_complete().await.unwrap();
    }

    async fn lock(&mut self, index: usize, byte: u64, lock: Lock) {
        let open = &mut self.opens[index];
        let kind = match lock {
            Lock::Shared if open.intent.reads() => Some(LockType::Read),
            Lock::Exclusive if open.intent.writes() => Some(LockType::Write),
            Lock::Release if open.locks.contains_key(&byte) => None,
            _ => return,
        };
        let answer = retry_while_delayed(async || match kind {
            Some(kind) => {
                (open
                    .locker
                    .lock(&mut open.owner, &open.remote, kind, byte, 1))
                .await
            }
            None => open.locker.unlock(&open.remote, byte, 1).await,
        });
        let answer = answer.await;
        let lock = || lock_locally(&open.local, byte, lock);
        let expected = self.twin.call(open.user, |_| true, lock);
        if expected.beside(answer).is_some() {
            open.locks.remove(&byte);
            open.locks.extend(kind.map(|kind| (byte, kind)));
        }
    }

    async fn close(&mut self, index: usize) {
        for byte in self.opens[index].locks.clone().into_keys() {
            self.lock(index, byte, Lock::Release).await;
        }
        let mut open = self.opens.remove(index);
        open.locker.release().await.unwrap();
        let (client, handle) = (self.client_as(open.user), &open.remote.handle);
        let close = CloseArgs {
            seqid: 0,
            stateid: open.remote.stateid,
        };
        // As Linux closes, unless `fstat` fails locally too.
        let getattr = open.local.metadata().is_ok();
        let getattr = getattr.then(|| op::getattr(&[attr::CHANGE, attr::SIZE]));
        let ops = [Some(op::put_fh(handle)), getattr, Some(close.into())];
        let ops: Vec<_> = ops.into_iter().flatten().collect();
        let answer = retry_while_delayed(async || client.run(&ops).await).await;
        answer.unwrap_or_else(|error| panic!("the file cannot be closed: {error}"));

        let is_users = |other: &Opened| other.file == open.file && other.user == open.user;
        if self.twin.creators.get(&open.inode) == Some(&open.user)
            && !self.opens.iter().any(is_users)
        {
            self.twin.creators.remove(&open.inode);
        }
        let still_writes = |other: &Opened| other.file == open.file && other.intent.writes();
        if let Some(path) = self.tree.path(open.file)
            && open.intent.writes()
            && !self.opens.iter().any(still_writes)
        {
            // A descriptor for writing would keep the file from being run. Clients go on asking
            // about a file that they have closed.
            let path = self.served.path().join(path);
            wait_until("the server stops writing a closed file", async || {
                let _ = client.getattr(handle, &[attr::SIZE]).await;
                !(self.descriptors()).any(|held| held.writes && held.path == path)
            })
            .await;
        }
    }
}

fn share(intent: Intent) -> Open {
    Open::new(match intent {
        Intent::Read => share_access::READ,
        Intent::Write => share_access::WRITE,
        Intent::ReadWrite => share_access::BOTH,
    })
}

fn access(intent: Intent) -> Access {
    let mut access = Access::empty();
    access.set(Access::READ_OK, intent.reads());
    access.set(Access::WRITE_OK, intent.writes());
    access
}

fn lock_locally(file: &File, byte: u64, lock: Lock) -> io::Result<()> {
    let range = libc::flock {
        l_type: match lock {
            Lock::Shared => libc::F_RDLCK,
            Lock::Exclusive => libc::F_WRLCK,
            Lock::Release => libc::F_UNLCK,
        } as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte as _,
        l_len: 1,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&range))?;
    Ok(())
}
