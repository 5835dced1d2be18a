//! What a client's record says beyond its kinds of state: [`ClientRecord::details`].

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::stored::{decode, encode};
use super::{ClientRecord, FileHash, Holdings, Permitted, StoredFile};

const VERSION: u8 = 1;

/// The files in which a client may hold each kind of state.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct KindsByFile {
    /// The kinds that it may hold in any file.
    pub(crate) any_file: Holdings,
    /// For the other kinds, by [`Holdings::index`].
    files: [BTreeSet<FileHash>; 4],
}

impl KindsByFile {
    /// The kinds that the client may hold somewhere.
    pub(crate) fn kinds(&self) -> Holdings {
        self.any_file | Holdings::matching(|kind| !self.files_of(kind).is_empty())
    }

    pub(crate) fn kinds_in(&self, file: FileHash) -> Holdings {
        self.any_file | Holdings::matching(|kind| self.files_of(kind).contains(&file))
    }

    /// Empty for a kind that the client may hold in any file.
    pub(crate) fn files_of(&self, kind: Holdings) -> &BTreeSet<FileHash> {
        &self.files[kind.index()]
    }

    pub(crate) fn add_file(&mut self, kind: Holdings, file: FileHash) {
        if !self.any_file.contains(kind) {
            self.files[kind.index()].insert(file);
        }
    }

    pub(crate) fn add_any_file(&mut self, kinds: Holdings) {
        self.any_file |= kinds;
        for kind in kinds.iter() {
            self.files[kind.index()].clear();
        }
    }

    /// Leaves `kind` only those of its files that are in `kept`. Says whether it lost any.
    pub(crate) fn narrow(&mut self, kind: Holdings, kept: &BTreeSet<FileHash>) -> bool {
        let files = &mut self.files[kind.index()];
        if self.any_file.contains(kind) {
            self.any_file -= kind;
            files.clone_from(kept);
            return true;
        }
        let before = files.len();
        files.retain(|it| kept.contains(it));
        files.len() != before
    }
}

#[derive(Clone, Default)]
pub(crate) struct RecordDetails {
    pub(crate) address: Option<IpAddr>,
    pub(crate) kinds: KindsByFile,
    /// Opens that their files' permissions may no longer allow.
    pub(crate) permitted: BTreeSet<(StoredFile, Permitted)>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredDetails {
    address: Option<IpAddr>,
    /// By [`Holdings::index`]. A kind of the record that has no files here is for any file.
    files: [BTreeSet<FileHash>; 4],
    permitted: BTreeSet<(StoredFile, Permitted)>,
}

impl RecordDetails {
    /// Details that are missing or unreadable leave each kind for any file, which is always safe.
    pub(crate) fn of(record: &ClientRecord) -> Self {
        let stored: StoredDetails = decode(VERSION, &record.details).unwrap_or_default();
        let (any_file, files) = (Holdings::NONE, stored.files);
        let mut kinds = KindsByFile { any_file, files };
        kinds.add_any_file(match record.holdings {
            Some(listed) => listed - kinds.kinds(),
            None => Holdings::ALL,
        });
        Self {
            address: stored.address,
            kinds,
            permitted: stored.permitted,
        }
    }

    pub(crate) fn add_to(self, record: ClientRecord) -> ClientRecord {
        let record = record.with_holdings(Some(self.kinds.kinds()));
        let stored = StoredDetails {
            address: self.address,
            files: self.kinds.files,
            permitted: self.permitted,
        };
        record.with_details(encode(VERSION, &stored))
    }
}
