//! Changes that local programs make, on both file systems.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

use super::comparison::{Comparison, wait_until};
use super::handles::Validity;
use super::requests::remove;
use super::step::{Local, User};
use super::tree::{join, split};
use super::twin::{as_user, is_hidden, names};

impl Comparison {
    pub async fn change_locally(&mut self, change: Local) {
        let text = self.unique_text();
        match change {
            Local::Rename(from, to) => {
                self.await_hidden_files(&to).await;
                if self.on_both(|top| fs::rename(top.join(&from), top.join(&to))) {
                    self.note_rename(&from, &to);
                }
            }
            Local::Remove(path) => {
                self.await_hidden_files(&path).await;
                let is_directory = self.tree.has_directory(&path);
                if self.on_both(|top| remove(&top.join(&path), is_directory)) {
                    self.tree.remove(&path);
                }
            }
            Local::Replace(path) => {
                let new = join(split(&path).0, "new");
                self.create_locally(&new, &text);
                Box::pin(self.change_locally(Local::Rename(new, path))).await;
            }
            Local::Recreate(path) => {
                Box::pin(self.change_locally(Local::Remove(path.clone()))).await;
                self.create_locally(&path, &text);
            }
            Local::Mkdir(path) => {
                if self.on_both(|top| DirBuilder::new().mode(0o777).create(top.join(&path))) {
                    self.tree.add(&path, true);
                }
            }
            Local::Chmod(path, mode) => {
                let mode = || Permissions::from_mode(mode);
                self.on_both(|top| fs::set_permissions(top.join(&path), mode()));
            }
            Local::Chown(path, user) => {
                let (uid, gid) = user.ids();
                self.on_both(|top| chown(top.join(&path), Some(uid), Some(gid)));
            }
            Local::Overwrite(path) => {
                let open = |top: &Path| File::options().write(true).open(top.join(&path));
                if self.on_both(|top| open(top)?.write_all(text.as_bytes())) {
                    self.tree.note_write(self.tree.id(&path).unwrap());
                }
            }
            Local::Fill(directory, count) => {
                for number in 0..count {
                    let path = join(&directory, &format!("file-{number}"));
                    self.create_locally(&path, &format!("{text}{number}"));
                }
            }
        }
    }

    pub fn note_rename(&mut self, from: &str, to: &str) {
        let (moved, quirks) = (self.tree.rename(from, to), self.twin.quirks);
        self.handles.demote(Validity::MayBeStale, |file| {
            moved.contains(&file)
                && !quirks
                    .numbering(self.tree.is_directory(file))
                    .outlasts_rename
        });
    }

    /// Before a directory is removed or replaced. FUSE closes files in the background, and until
    /// then libfuse keeps those that were removed.
    pub async fn await_hidden_files(&self, path: &str) {
        if !self.tree.has_directory(path) {
            return;
        }
        let files = self.opens.iter().map(|open| open.file);
        let removed = files.filter(|&file| self.tree.removed_from(file) == self.tree.id(path));
        let still_open = removed.collect::<BTreeSet<_>>().len();
        for top in self.tops() {
            wait_until("closed files that were removed are gone", async || {
                let names = names(&top.join(path)).unwrap();
                names.iter().filter(|name| is_hidden(name)).count() <= still_open
            })
            .await;
        }
    }

    /// Returns whether the change worked, which must be the same on both file systems.
    pub fn on_both(&self, change: impl Fn(&Path) -> io::Result<()>) -> bool {
        let tops = self.tops();
        let attempt = |top: &Path| change(top).map_err(|error| error.to_string());
        let [served, twin] = as_user(User::Root, || tops.map(|top| attempt(&top)));
        assert_eq!(twin, served, "the result on the twin is on the left");
        twin.is_ok()
    }

    fn create_locally(&mut self, path: &str, text: &str) {
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o666);
        if self.on_both(|top| options.open(top.join(path))?.write_all(text.as_bytes())) {
            self.tree.add(path, false);
        }
    }
}
