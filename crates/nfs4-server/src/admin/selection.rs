//! Which of the files that have state pass a path filter, and what to call them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use nfs4_export::{FileLocation, Handle, InodeKey};

use super::report::File;
use super::{Admin, PathFilter, paths, show_path};

/// The time for finding the files that the server does not have open.
const TIMEOUT: Duration = Duration::from_secs(5);

/// It looks for each file once, however often it is asked.
pub(super) struct Selection<'a> {
    admin: &'a Admin,
    filter: Option<&'a PathFilter>,
    files: HashMap<InodeKey, (Verdict, Option<FileLocation>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Inside,
    Outside,
    /// It was not found in time, and could be anywhere in an export that the filter overlaps.
    NotFound,
    /// The name that is known lies outside, and the search for its other names has not ended.
    Undecided,
}

impl<'a> Selection<'a> {
    pub(super) fn new(admin: &'a Admin, filter: Option<&'a PathFilter>) -> Self {
        let files = HashMap::new();
        Self {
            admin,
            filter,
            files,
        }
    }

    /// Call it for all files before asking about any.
    pub(super) fn add<'h>(&mut self, handles: impl Iterator<Item = &'h Handle>) {
        let new = Vec::from_iter(handles.filter(|it| !self.files.contains_key(&it.key())));
        let locations = paths::find(self.admin, new.iter().copied(), TIMEOUT);
        for handle in &new {
            let location = locations.get(&handle.key());
            let verdict = self.judge(handle, location);
            (self.files).insert(handle.key(), (verdict, location.cloned().flatten()));
        }
        self.search_for_links(new.iter().map(|it| it.key()).collect());
    }

    fn judge(&self, handle: &Handle, location: Option<&Option<FileLocation>>) -> Verdict {
        let Some(filter) = self.filter else {
            return Verdict::Inside;
        };
        let export = || self.admin.backend().exports.export_path_of(handle);
        match location {
            Some(Some(it)) if filter.contains(&it.path) => Verdict::Inside,
            Some(Some(it)) if filter.may_have_link_to(it) => Verdict::Undecided,
            Some(None) if export().is_some_and(|it| filter.contains(&it)) => Verdict::Inside,
            None if export().is_some_and(|it| filter.overlaps(&it)) => Verdict::NotFound,
            _ => Verdict::Outside,
        }
    }

    /// The kernel tells only one of a file's names, and a client may have used another.
    fn search_for_links(&mut self, new: HashSet<InodeKey>) {
        let files = self.files.iter_mut().filter(|(key, _)| new.contains(key));
        let undecided = files.filter_map(|(_, (verdict, location))| {
            (*verdict == Verdict::Undecided).then_some((verdict, location.as_mut()?))
        });
        let undecided = Vec::from_iter(undecided);
        let Some(filter) = self.filter.filter(|_| !undecided.is_empty()) else {
            return;
        };
        let wanted = undecided.iter().map(|(_, it)| it.inode).collect();
        let links = self.admin.lookups.find_links(filter, wanted);
        for (verdict, location) in undecided {
            if let Some(path) = links.found.get(&location.inode) {
                (location.path, location.is_removed) = (path.clone(), false);
                *verdict = Verdict::Inside;
            } else if links.is_complete {
                *verdict = Verdict::Outside;
            }
        }
    }

    /// Describes a file, if it passes the filter.
    pub(super) fn get(&self, key: InodeKey) -> Option<File> {
        let is_inside = match self.files.get(&key) {
            Some((verdict, _)) => matches!(verdict, Verdict::Inside | Verdict::NotFound),
            None => self.filter.is_none(),
        };
        is_inside.then(|| self.describe(key))
    }

    /// Whether a file is known to pass the filter.
    pub(super) fn surely_passes(&self, key: InodeKey) -> bool {
        (self.files.get(&key)).is_some_and(|(verdict, _)| *verdict == Verdict::Inside)
    }

    /// Whether a file passes the filter, or might under a name that was not found in time.
    pub(super) fn may_pass(&self, key: InodeKey) -> bool {
        (self.files.get(&key)).is_some_and(|(verdict, _)| *verdict != Verdict::Outside)
    }

    pub(super) fn describe(&self, key: InodeKey) -> File {
        let location = self.files.get(&key).and_then(|(_, it)| it.as_ref());
        File {
            path: location.map(|it| show_path(&it.path)),
            inode: key.inode,
            removed: location.is_some_and(|it| it.is_removed),
        }
    }
}
