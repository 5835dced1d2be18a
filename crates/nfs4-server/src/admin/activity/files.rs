//! Finding the paths of a sample's files, to filter them and to name them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use nfs4_export::{FileLocation, Handle, InodeKey};

use crate::admin::{Admin, paths, report, show_path};
use crate::metrics::Tally;
use crate::metrics::samples::{FileUse, Tallies};
use crate::metrics::scope::{Extent, Scope};

/// For all the paths of a sample.
const TIMEOUT: Duration = Duration::from_secs(3);
/// How many of a sample's files are held against a path filter.
const MAX_FILTERED: usize = 4096;

pub(super) struct Locations<'a> {
    admin: &'a Admin,
    deadline: Instant,
    found: HashMap<InodeKey, Option<FileLocation>>,
}

impl<'a> Locations<'a> {
    pub(super) fn new(admin: &'a Admin) -> Self {
        Self {
            admin,
            deadline: Instant::now() + TIMEOUT,
            found: HashMap::new(),
        }
    }

    pub(super) fn find<'h>(&mut self, handles: impl Iterator<Item = &'h Handle>) {
        let new = handles.filter(|it| !self.found.contains_key(&it.key()));
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        let found = paths::find(self.admin, new, timeout);
        self.found.extend(found);
    }

    fn get(&self, file: &Handle) -> Option<&FileLocation> {
        self.found.get(&file.key())?.as_ref()
    }

    pub(super) fn describe(&self, file: &Handle) -> report::File {
        let location = self.get(file);
        report::File {
            path: location.map(|it| show_path(&it.path)),
            inode: file.key().inode,
            removed: location.is_some_and(|it| it.is_removed),
        }
    }

    /// Drops the files outside the scope, and adds the others to the keys that they were used by.
    /// What may or may not be inside goes to the rest.
    pub(super) fn filter(&mut self, tallies: &mut Tallies, scope: &Scope) {
        let is_undecided = |(it, _): &mut (FileUse, Tally)| {
            scope.extent_of(it.file.export_id()) != Some(Extent::Whole)
        };
        let mut undecided = Vec::from_iter(tallies.files.extract_if(.., is_undecided));
        undecided.sort_by_key(|(_, tally)| Reverse(tally.load()));
        self.find(undecided.iter().take(MAX_FILTERED).map(|(it, _)| &it.file));
        for (used, tally) in undecided {
            match self.get(&used.file) {
                Some(location) if scope.paths.contains(&location.path) => {
                    tallies.files.push((used, tally));
                }
                Some(_) => {}
                None => tallies.rest += tally,
            }
        }
        let mut keys = BTreeMap::from_iter(tallies.keys.drain(..));
        tallies.files.retain(|(used, tally)| {
            if let Some(key) = used.by {
                *keys.entry(key).or_default() += *tally;
            }
            used.by.is_none()
        });
        tallies.keys.extend(keys);
    }
}
