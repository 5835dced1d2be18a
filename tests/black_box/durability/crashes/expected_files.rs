//! The contents and modes that one writer's files must have.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fastrand::Rng;
use nfs4_wire::Stability;

pub const DIRECTORIES: [&str; 2] = ["a", "b"];
pub const NEW_MODE: u32 = 0o640;
const NAMES_PER_DIRECTORY: u8 = 5;
const SPAN: usize = 12_000;

/// One of [`DIRECTORIES`], and a name in it.
pub type Name = (usize, String);

#[derive(Clone, Debug)]
pub enum Change {
    Create,
    /// An unstable write is followed by COMMIT.
    Write {
        offset: usize,
        length: usize,
        byte: u8,
        stability: Stability,
    },
    Resize(usize),
    Chmod(u32),
    RenameTo(Name),
    Remove,
}

#[derive(Clone, PartialEq, Eq)]
struct File {
    mode: u32,
    data: Vec<u8>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct ExpectedFiles(BTreeMap<Name, File>);

impl ExpectedFiles {
    pub fn read(home: &Path) -> Self {
        let mut files = BTreeMap::new();
        for (index, directory) in DIRECTORIES.iter().enumerate() {
            for entry in home.join(directory).read_dir().unwrap() {
                let entry = entry.unwrap();
                let mode = entry.metadata().unwrap().mode() & 0o7777;
                let data = fs::read(entry.path()).unwrap();
                files.insert(
                    (index, entry.file_name().into_string().unwrap()),
                    File { mode, data },
                );
            }
        }
        Self(files)
    }

    /// A change that must succeed.
    pub fn choose(&self, random: &mut Rng) -> (Name, Change) {
        let [name, other] = [(); 2].map(|()| {
            (
                random.usize(..DIRECTORIES.len()),
                random.u8(..NAMES_PER_DIRECTORY).to_string(),
            )
        });
        let change = match random.u8(..8) {
            _ if !self.0.contains_key(&name) => Change::Create,
            kind @ 0..3 => Change::Write {
                offset: random.usize(..SPAN),
                length: random.usize(1..SPAN),
                byte: random.u8(1..),
                stability: if kind == 0 {
                    Stability::FileSync
                } else {
                    Stability::Unstable
                },
            },
            3 => Change::Resize(random.usize(..SPAN)),
            4 => Change::Chmod(0o600 | random.u32(..0o100)),
            5 => Change::Remove,
            _ => Change::RenameTo(other),
        };
        (name, change)
    }

    pub fn apply(&mut self, name: &Name, change: &Change) {
        let new = File {
            mode: NEW_MODE,
            data: Vec::new(),
        };
        let (mut file, mut name) = (self.0.remove(name).unwrap_or(new), name);
        match *change {
            Change::Create => {}
            Change::Write {
                offset,
                length,
                byte,
                ..
            } => {
                file.data.resize(file.data.len().max(offset + length), 0);
                file.data[offset..][..length].fill(byte);
            }
            Change::Resize(size) => file.data.resize(size, 0),
            Change::Chmod(mode) => file.mode = mode,
            Change::RenameTo(ref other) => name = other,
            Change::Remove => return,
        }
        self.0.insert(name.clone(), file);
    }

    /// The names at which `found` differs from the expected files. An unanswered change may have
    /// been made or not, and a change of contents may have been made in part.
    pub fn losses(&self, unanswered: Option<&(Name, Change)>, found: &Self) -> BTreeSet<Name> {
        let names = self.0.keys().chain(found.0.keys());
        let differs = |name: &&Name| self.0.get(*name) != found.0.get(*name);
        let mut losses: BTreeSet<_> = names.filter(differs).cloned().collect();
        if let Some((name, change)) = unanswered {
            let mut after = self.clone();
            after.apply(name, change);
            if *found == after {
                losses.clear();
            } else if matches!(change, Change::Write { .. } | Change::Resize(_))
                && found
                    .0
                    .get(name)
                    .is_some_and(|file| file.is_between(&self.0[name], &after.0[name]))
            {
                losses.remove(name);
            }
        }
        losses
    }
}

impl File {
    fn is_between(&self, before: &Self, after: &Self) -> bool {
        let (old, new) = (before.data.len(), after.data.len());
        let at = |file: &Self, offset: usize| file.data.get(offset).copied().unwrap_or(0);
        self.mode == before.mode
            && (old.min(new)..=old.max(new)).contains(&self.data.len())
            && (0..self.data.len()).all(|i| [at(before, i), at(after, i)].contains(&self.data[i]))
    }
}
