//! What clients are doing now, for `nfs4d top`: starting a watch, and making rows of its tallies.

mod files;
mod report;

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Admin, PathError, TypedPath, show_id, show_path};
use crate::metrics::Tally;
pub use crate::metrics::samples::Grouping;
use crate::metrics::samples::{Key, MAX_WATCHES, Samples, Tallies};
use crate::metrics::scope::Scope;
use crate::runtime::random;
use files::Locations;
pub use report::{Activity, Figures, Order, Row, Subject, Traffic};

/// What a watch counts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    pub by: Grouping,
    /// Only the operations on the files at and beneath it.
    pub path: Option<TypedPath>,
}

/// Which rows a sample has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Selection {
    pub order: Order,
    pub rows: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("`nfs4d top` is already running {MAX_WATCHES} times")]
    TooMany,
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Admin {
    /// Returns the watch's ID. It ends after ten seconds without a renewal or a sample.
    pub fn start_watch(&self, query: &Query) -> Result<u64, WatchError> {
        let filter = query.path.as_ref().map(|it| self.filter(it)).transpose()?;
        let scope = filter.map(|it| Scope::new(it.0, &self.backend().exports));
        // Random, so that a `top` that outlasts a restart does not take another's samples.
        let id = u64::from_ne_bytes(random::bytes()?);
        let has_started = self.samples().start(id, query.by, scope);
        has_started.then_some(id).ok_or(WatchError::TooMany)
    }

    /// Returns false if the watch has ended.
    pub fn renew_watch(&self, id: u64) -> bool {
        // Exports may have come and gone.
        let update = |old: Arc<Scope>| Scope::new(Arc::clone(&old.paths), &self.backend().exports);
        self.samples()
            .renew(id, self.samples().scope(id).map(update))
    }

    pub fn stop_watch(&self, id: u64) {
        self.samples().stop(id);
    }

    /// What a watch has counted since the last call, or `None` if it has ended.
    pub fn activity(&self, id: u64, selection: Selection) -> Option<Activity> {
        let scope = self.samples().scope(id);
        let mut tallies = self.samples().take(id)?;
        self.renew_watch(id);
        let mut locations = Locations::new(self);
        if let Some(scope) = scope {
            locations.filter(&mut tallies, &scope);
        }
        Some(self.rows_of(tallies, selection, locations))
    }

    fn samples(&self) -> &Samples {
        self.service.metrics().samples()
    }

    fn rows_of(
        &self,
        tallies: Tallies,
        selection: Selection,
        mut locations: Locations<'_>,
    ) -> Activity {
        let Tallies {
            by,
            mut keys,
            mut files,
            mut rest,
        } = tallies;
        let has_traffic = by != Grouping::Operation;
        let figures = |tally: &Tally| Figures::new(tally, has_traffic);
        let rank = |tally: &Tally| figures(tally).rank(selection.order);
        keys.sort_by_cached_key(|(key, tally)| (rank(tally), *key));
        files.sort_by_cached_key(|(used, tally)| (rank(tally), used.file.key()));
        keys.drain(selection.rows.min(keys.len())..)
            .for_each(|(_, tally)| rest += tally);
        files
            .drain(selection.rows.min(files.len())..)
            .for_each(|(_, tally)| rest += tally);

        locations.find(files.iter().map(|(used, _)| &used.file));
        let files = files.into_iter().map(|(used, tally)| {
            let (file, export) = (
                locations.describe(&used.file),
                self.export_path(used.file.export_id()),
            );
            (export.map(|export| Subject::File { file, export }), tally)
        });
        let keys = keys
            .into_iter()
            .map(|(key, tally)| (self.subject(key), tally));
        let mut rows = Vec::new();
        for (subject, tally) in keys.chain(files) {
            let figures = figures(&tally);
            match subject {
                Some(subject) => rows.push(Row { subject, figures }),
                None => rest += tally,
            }
        }
        let rest = (has_traffic || rest.count != 0).then(|| figures(&rest));
        Activity { rows, rest }
    }

    /// `None` for an export that has gone meanwhile.
    fn subject(&self, key: Key) -> Option<Subject> {
        Some(match key {
            Key::Operation(address, client, opcode) => Subject::Operation {
                address,
                client: client.map(show_id),
                operation: opcode.to_string(),
            },
            Key::Client(address, client) => Subject::Client {
                address,
                client: client.map(show_id),
            },
            Key::User(uid) => Subject::User { uid },
            Key::Export(id) => Subject::Export {
                export: self.export_path(id)?,
            },
        })
    }

    fn export_path(&self, id: u64) -> Option<String> {
        Some(show_path(&self.backend().exports.spec_of(id)?.path))
    }
}
