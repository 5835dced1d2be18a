//! Which root directories each export path has led to, kept in the file `roots` of the state
//! directory. It tells the handles of a disk that is away from those that are stale, and a disk
//! from a clone that came later.
//!
//! The file is `HEADER` and then records, oldest first: the export's identity in eight big-endian
//! bytes, `r` for a root or `c` for a refused clone, and two paths that each end in NUL.

use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const FILE: &str = "roots";
const HEADER: &[u8] = b"nfs4d roots 1\n";
const MAX_PER_PATH: usize = 16;
/// How many records are kept for all the paths that are no longer exported.
const MAX_UNLISTED: usize = 4096;

#[derive(Clone, PartialEq)]
pub(super) struct RootRecord {
    pub(super) export_id: u64,
    /// As it is written in the exports table.
    pub(super) path: PathBuf,
    pub(super) kind: RootKind,
}

#[derive(Clone, PartialEq)]
pub(super) enum RootKind {
    Served { mount_point: PathBuf },
    CloneOf { origin: PathBuf },
}

#[derive(Clone, Default)]
pub(crate) struct RootHistory {
    file: PathBuf,
    records: Vec<RootRecord>,
    /// The position of each path's newest record.
    latest: FxHashMap<PathBuf, usize>,
}

impl RootHistory {
    /// The server works without the file, so a damaged file is read as far as it is whole.
    pub(crate) fn load(state_dir: &Path) -> Self {
        let file = state_dir.join(FILE);
        let bytes = fs::read(&file).unwrap_or_default();
        let mut rest = bytes.strip_prefix(HEADER).unwrap_or_default();
        Self::new(file, std::iter::from_fn(|| decode(&mut rest)).collect())
    }

    fn new(file: PathBuf, records: Vec<RootRecord>) -> Self {
        let paths = records.iter().map(|record| record.path.clone());
        Self {
            latest: paths.zip(0..).collect(),
            file,
            records,
        }
    }

    pub(super) fn records(&self) -> &[RootRecord] {
        &self.records
    }

    pub(super) fn latest(&self, path: &Path) -> Option<&RootRecord> {
        self.latest.get(path).map(|&at| &self.records[at])
    }

    /// What the history says of a path, if the path last led to the root with this identity.
    pub(super) fn kind_of(&self, path: &Path, export_id: u64) -> Option<&RootKind> {
        let record = self.latest(path)?;
        (record.export_id == export_id).then_some(&record.kind)
    }

    /// Adds what the `listed` paths lead to now, and stores the result if any of it is new.
    pub(super) fn with(&self, mut found: Vec<RootRecord>, listed: &FxHashSet<&Path>) -> Self {
        found.retain(|record| self.latest(&record.path) != Some(record));
        if found.is_empty() {
            return self.clone();
        }
        let (mut seen, mut counts) = (FxHashSet::default(), FxHashMap::default());
        let newest_first = self.records.iter().chain(&found).rev();
        let kept = newest_first.filter(|&record| {
            let path = Some(&*record.path).filter(|path| listed.contains(path));
            let count = counts.entry(path).or_insert(0);
            *count += 1;
            seen.insert((record.export_id, &record.path))
                && *count <= path.map_or(MAX_UNLISTED, |_| MAX_PER_PATH)
        });
        let mut records: Vec<_> = kept.cloned().collect();
        records.reverse();
        let history = Self::new(self.file.clone(), records);
        if let Err(error) = history.store() {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
        history
    }

    fn store(&self) -> io::Result<()> {
        let mut bytes = HEADER.to_vec();
        for record in &self.records {
            let (kind, other) = match &record.kind {
                RootKind::Served { mount_point } => (b'r', mount_point),
                RootKind::CloneOf { origin } => (b'c', origin),
            };
            bytes.extend(record.export_id.to_be_bytes());
            bytes.push(kind);
            for path in [&record.path, other] {
                bytes.extend(path.as_os_str().as_bytes());
                bytes.push(0);
            }
        }
        let new = self.file.with_extension("new");
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(&new)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(new, &self.file)?;
        File::open(self.file.with_file_name("."))?.sync_all()
    }
}

fn decode(rest: &mut &[u8]) -> Option<RootRecord> {
    let (id, after) = rest.split_first_chunk()?;
    let (kind, after) = after.split_first()?;
    let mut parts = after.splitn(3, |&byte| byte == 0);
    let mut next_path = || Some(PathBuf::from(std::ffi::OsStr::from_bytes(parts.next()?)));
    let (path, other) = (next_path()?, next_path()?);
    *rest = parts.next()?;
    let kind = match kind {
        b'r' => RootKind::Served { mount_point: other },
        b'c' => RootKind::CloneOf { origin: other },
        _ => return None,
    };
    Some(RootRecord {
        export_id: u64::from_be_bytes(*id),
        path,
        kind,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &[u8] =
        b"nfs4d roots 1\n\0\0\0\0\0\0\0\x07r/srv/a\0/srv\0\0\0\0\0\0\0\0\x07c/b\0/srv/a\0";

    fn served(export_id: u64) -> RootRecord {
        let mount_point = "/srv".into();
        RootRecord {
            export_id,
            path: "/srv/a".into(),
            kind: RootKind::Served { mount_point },
        }
    }

    #[test]
    fn format_1_is_written_and_read_as_far_as_it_is_whole() {
        let home = tempfile::tempdir().unwrap();
        let clone = RootRecord {
            export_id: 7,
            path: "/b".into(),
            kind: RootKind::CloneOf {
                origin: "/srv/a".into(),
            },
        };
        let records = vec![served(7), clone];
        RootHistory::load(home.path()).with(records.clone(), &FxHashSet::default());
        assert_eq!(fs::read(home.path().join(FILE)).unwrap(), FORMAT_1);
        assert!(RootHistory::load(home.path()).records() == records);

        fs::write(home.path().join(FILE), &FORMAT_1[..FORMAT_1.len() - 1]).unwrap();
        assert!(RootHistory::load(home.path()).records() == &records[..1]);
    }

    #[test]
    fn a_path_keeps_only_its_newest_roots() {
        let home = tempfile::tempdir().unwrap();
        let listed = FxHashSet::from_iter([Path::new("/srv/a")]);
        let history = RootHistory::load(home.path()).with((0..100).map(served).collect(), &listed);
        assert_eq!(history.records().len(), MAX_PER_PATH);
        assert!(history.latest(Path::new("/srv/a")) == Some(&served(99)));
    }
}
