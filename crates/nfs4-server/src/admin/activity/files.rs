//! Naming the busiest files.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nfs4_export::{Handle, InodeKey};

use super::{Query, Subject};
use crate::admin::{Admin, show_path};
use crate::runtime::workers::Task;

const TIMEOUT: Duration = Duration::from_secs(3);

impl Admin {
    /// The subjects of the first of `files`, with `None` for those that get no row.
    pub(super) fn file_subjects(
        &self,
        files: &[&Handle],
        _query: &Query,
        rows: usize,
    ) -> Vec<Option<Subject>> {
        let files = &files[..rows.min(files.len())];
        let paths = self.paths_by(Instant::now() + TIMEOUT, files);
        let subject = |file: &&Handle| {
            Some(Subject::File {
                path: paths.get(&file.key()).map(|it| show_path(it)),
                inode: file.key().inode,
                export: self.export_path(file.export_id())?,
            })
        };
        files.iter().map(subject).collect()
    }

    fn paths_by(&self, deadline: Instant, files: &[&Handle]) -> HashMap<InodeKey, PathBuf> {
        let mut by_file_system: HashMap<usize, Vec<Handle>> = HashMap::new();
        for &file in files {
            by_file_system
                .entry(file.file_system_index())
                .or_default()
                .push(file.clone());
        }
        let (report, reports) = mpsc::channel();
        for (file_system, files) in by_file_system {
            let report = report.clone();
            Task::start(Arc::clone(self.backend()), |task| async move {
                let may_wait = task.control().move_to(file_system).await;
                for file in files {
                    let path = task.owner.exports.path_of(&file, may_wait);
                    if report.send((file.key(), path)).is_err() {
                        return;
                    }
                }
            });
        }
        drop(report);
        let left = || deadline.saturating_duration_since(Instant::now());
        std::iter::from_fn(|| reports.recv_timeout(left()).ok())
            .filter_map(|(key, path)| Some((key, path.ok()?)))
            .collect()
    }
}
