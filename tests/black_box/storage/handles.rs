//! Every handle that the client was given, and the file that it must lead to.

use std::fs;

use nfs4_client::Outcome;
use nfs4_wire::{Attributes, FileHandle, StateId, Status, attr};
use rustix::fs::Access;

use super::comparison::{Comparison, retry_while_delayed};
use super::step::{BetweenPages, User};
use super::tree::{FileId, ROOT, split};
use super::twin::Stat;

#[derive(Default)]
pub struct Handles(Vec<Known>);

#[derive(Clone)]
struct Known {
    handle: FileHandle,
    file: FileId,
    validity: Validity,
    /// The change attribute when it was last read, and the file's version then.
    change: Option<(u64, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Validity {
    Valid,
    /// The file system has not kept the file's identity, so STALE is as good as the same file.
    MayBeStale,
    /// Its file system has been unmounted for good, which the server cannot know.
    Unmounted,
}

impl Handles {
    pub fn learn(&mut self, file: FileId, handle: &FileHandle) {
        let index = self.0.iter().position(|known| known.handle == *handle);
        let earlier = index.map(|index| self.0.remove(index));
        if let Some(earlier) = &earlier {
            assert_eq!(earlier.file, file, "two files were given one handle");
        }
        self.0.push(Known {
            handle: handle.clone(),
            file,
            validity: Validity::Valid,
            change: earlier.and_then(|earlier| earlier.change),
        });
    }

    pub fn demote(&mut self, validity: Validity, applies: impl Fn(FileId) -> bool) {
        for known in &mut self.0 {
            // A client cannot look up the root again.
            if known.file != ROOT && known.validity != Validity::Unmounted && applies(known.file) {
                known.validity = validity;
            }
        }
    }

    pub fn may_be_stale(&self, handle: &FileHandle) -> bool {
        (self.0.iter()).any(|known| known.handle == *handle && known.validity != Validity::Valid)
    }

    /// Checks that the change attribute has moved if the contents have.
    pub fn note_change(&mut self, handle: &FileHandle, attributes: &Attributes, version: u64) {
        let known = self.0.iter_mut().find(|known| known.handle == *handle);
        let change = attributes.change.unwrap();
        if let Some((earlier, then)) = known.unwrap().change.replace((change, version)) {
            let is_missed = then != version && earlier == change;
            assert!(!is_missed, "the change attribute missed a write");
        }
    }

    fn newest(&self, file: FileId) -> Option<Known> {
        self.0.iter().rfind(|known| known.file == file).cloned()
    }
}

impl Comparison {
    /// The handle that a client would use, unless the user or the server has no way to the file.
    pub async fn handle(&mut self, user: User, path: &str) -> Option<FileHandle> {
        let file = self.tree.id(path)?;
        if !self.twin.is_reachable(user, path) {
            return None;
        }
        if let Some(known) = self.handles.newest(file)
            && !self.has_lapsed(&known).await
        {
            return Some(known.handle);
        }
        let found = if file == ROOT {
            retry_while_delayed(async || self.client.root().await).await
        } else {
            let (directory, name) = split(path);
            let directory = Box::pin(self.handle(User::Root, directory)).await?;
            retry_while_delayed(async || self.client.lookup(&directory, name).await).await
        };
        let handle = found.unwrap_or_else(|error| panic!("{path:?} exists, but {error}"));
        self.handles.learn(file, &handle);
        Some(handle)
    }

    /// Of those whose files are gone, only the newest `most_gone`: each can cost the server a search.
    pub async fn use_every_handle(&mut self, most_gone: usize) {
        let mut gone = 0;
        for known in self.handles.0.clone().into_iter().rev() {
            match self.tree.path(known.file) {
                Some(path) => self.expect_same_file(&known, &path).await,
                None if self.tree.is_covered(known.file) => {}
                None if self.opens.iter().any(|open| open.file == known.file) => {}
                None if gone == most_gone => {}
                None => {
                    gone += 1;
                    self.expect_no_file(&known).await;
                }
            }
        }
    }

    /// Whether it is STALE with good reason.
    async fn has_lapsed(&self, known: &Known) -> bool {
        let getattr = async || self.client.getattr(&known.handle, &[attr::TYPE]).await;
        known.validity != Validity::Valid
            && retry_while_delayed(getattr).await.status() == Status::STALE
    }

    async fn expect_same_file(&mut self, known: &Known, path: &str) {
        let (client, handle, local) = (self.client.clone(), &known.handle, self.twin.at(path));
        if !self.twin.is_reachable(User::Root, path) {
            if let Ok(attributes) = client.getattr(handle, Stat::ATTRIBUTES).await {
                let expected = Stat::local(&local.metadata().unwrap(), self.twin.quirks);
                let found = Stat::remote(&attributes, self.twin.quirks);
                assert_eq!(expected, found, "the handle of {path:?}");
            }
            return;
        }
        if self.has_lapsed(known).await {
            return;
        }
        let _note = Note(path);
        self.getattr(User::Root, known.file, handle, || local.metadata())
            .await;
        if self.tree.is_directory(known.file) {
            (self.list(User::Root, path, handle, BetweenPages::Keep)).await;
        } else if self.twin.allows(self.twin.server, path, Access::READ_OK) {
            let read = retry_while_delayed(async || {
                client.read(handle, StateId::ANONYMOUS, 0, 4096).await
            });
            let found = read.await.unwrap().data;
            assert_eq!(fs::read_to_string(local).unwrap(), found);
        }
    }

    async fn expect_no_file(&self, known: &Known) {
        let getattr = async || self.client.getattr(&known.handle, Stat::ATTRIBUTES).await;
        let answer = match known.validity {
            Validity::Unmounted => getattr().await,
            _ => retry_while_delayed(getattr).await,
        };
        match (answer.status(), answer) {
            (Status::STALE | Status::DELAY, _) => {}
            // No other file than the removed one is without a name.
            (_, Ok(attributes)) if attributes.numlinks == Some(0) => {}
            (_, answer) => {
                let found = answer.map(|found| Stat::remote(&found, self.twin.quirks));
                let path = self.tree.last_path(known.file);
                panic!("the handle of a file that is gone, once {path:?}, gives {found:?}");
            }
        }
    }
}

/// Names the file if a check fails.
struct Note<'a>(&'a str);

impl Drop for Note<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("That was with a handle of {:?}.", self.0);
        }
    }
}
