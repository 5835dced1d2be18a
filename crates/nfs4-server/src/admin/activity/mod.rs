//! What clients are doing now, for `nfs4d top`: starting a watch, and making rows of its tallies.

mod files;
mod report;

use std::io;

use serde::{Deserialize, Serialize};

use super::{Admin, show_id, show_path};
use crate::metrics::Tally;
pub use crate::metrics::samples::Grouping;
use crate::metrics::samples::{Key, MAX_WATCHES, Samples, Scope, Tallies};
use crate::runtime::random;
pub use report::{Activity, Figures, Order, Row, Subject, Traffic};

/// What a watch counts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    pub by: Grouping,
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
    Io(#[from] io::Error),
}

impl Admin {
    /// Returns the watch's ID. It ends after ten seconds without a renewal or a sample.
    pub fn start_watch(&self, query: &Query) -> Result<u64, WatchError> {
        // Random, so that a `top` that outlasts a restart does not take another's samples.
        let id = u64::from_ne_bytes(random::bytes()?);
        let has_started = self.samples().start(id, query.by, self.scope(query)?);
        has_started.then_some(id).ok_or(WatchError::TooMany)
    }

    /// Returns false if the watch has ended.
    pub fn renew_watch(&self, id: u64, query: &Query) -> Result<bool, WatchError> {
        Ok(self.samples().renew(id, self.scope(query)?))
    }

    pub fn stop_watch(&self, id: u64) {
        self.samples().stop(id);
    }

    /// What a watch has counted since the last call, or `None` if it has ended.
    pub fn activity(
        &self,
        id: u64,
        query: &Query,
        selection: Selection,
    ) -> Result<Option<Activity>, WatchError> {
        self.renew_watch(id, query)?;
        let tallies = self.samples().take(id);
        Ok(tallies.map(|tallies| self.rows_of(tallies, query, selection)))
    }

    fn samples(&self) -> &Samples {
        self.service.metrics().samples()
    }

    fn scope(&self, _query: &Query) -> Result<Scope, WatchError> {
        Ok(None)
    }

    fn rows_of(&self, tallies: Tallies, query: &Query, selection: Selection) -> Activity {
        let Tallies {
            mut keys,
            mut files,
            mut rest,
        } = tallies;
        let has_traffic = query.by != Grouping::Operation;
        let rank = |tally: &Tally| Figures::new(tally, has_traffic).rank(selection.order);
        keys.sort_by_cached_key(|(key, tally)| (rank(tally), *key));
        files.sort_by_cached_key(|(file, tally)| (rank(tally), file.0.key()));

        let mut rows = Vec::new();
        let mut add = |subject: Option<Subject>, tally: Tally| match subject {
            Some(subject) => {
                let figures = Figures::new(&tally, has_traffic);
                rows.push(Row { subject, figures });
            }
            None => rest += tally,
        };
        for (place, (key, tally)) in keys.into_iter().enumerate() {
            add(
                (place < selection.rows)
                    .then(|| self.subject(key))
                    .flatten(),
                tally,
            );
        }
        let handles = Vec::from_iter(files.iter().map(|(file, _)| &file.0));
        let mut subjects = self
            .file_subjects(&handles, query, selection.rows)
            .into_iter();
        for (_, tally) in files {
            add(subjects.next().flatten(), tally);
        }
        let rest = (has_traffic || rest.count != 0).then(|| Figures::new(&rest, has_traffic));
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
