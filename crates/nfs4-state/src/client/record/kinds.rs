//! The kinds of state in a client's record, with `early_grace`. The record lists a kind for a file
//! before the client is granted such state there. The record's mutex guards them.
//!
//! A write for each file would slow every request down. So while a client takes state of a kind, the
//! record lists that kind for any file; a busy client soon notices a crash anyway. Once it has
//! stopped, the record lists only the files that it holds.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::sync::Signal;
use crate::types::{FileHash, FileKey, Holdings, KindsByFile, Time};

/// How long after its last use a kind is narrowed. A LOCK waits for it to be widened again, while an
/// OPEN only goes without a delegation.
const LOCKS_LINGER: Duration = Duration::from_secs(5);
const DELEGATIONS_LINGER: Duration = Duration::from_secs(1);

/// A kind that is narrowed already is looked at again at most this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

/// Each write has the whole list. So both waits grow by their length for this much state, which
/// bounds the bytes that a client makes storage write in a second.
const HELD_PER_WAIT: usize = 256;

/// A kind that is held in more files stays listed for any file.
pub(super) const MOST_FILES: usize = 4096;

/// Files that may be added one by one, each with a write, before a kind is listed for any file.
const MOST_ADDED_FILES: usize = 256;

/// The last files that went without a delegation stay listed for a while. Otherwise a file that is
/// opened every few seconds would never get one.
const MOST_MISSED_FILES: usize = 16;
const MISSED_LINGER: Duration = Duration::from_secs(60);

/// What to add to the record, if it does not list a kind for this file.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    /// Just the file.
    Only(FileKey),
    /// Any file, so that the next requests find theirs listed.
    From(FileKey),
}

#[derive(Default)]
pub(super) struct RecordedKinds {
    /// What storage will list once it has caught up.
    listed: KindsByFile,
    /// What storage lists even if the writes in progress fail.
    durable: KindsByFile,
    /// The client has asked for a deny mode in this run.
    has_denied: bool,
    /// For a 4.0 client, until the grace period ends: where it has asked for each kind in this run.
    asked_for: Option<Box<KindsByFile>>,
    /// The latest write of the record, until it is seen to have succeeded.
    write: Option<Signal>,
    /// By [`Holdings::index`].
    uses: [KindUse; 4],
    missed: VecDeque<(Holdings, FileHash, Time)>,
}

#[derive(Clone, Copy, Default)]
struct KindUse {
    last: Time,
    /// The files that have been added one by one since the last review.
    added: usize,
    /// When the last review was, and how much the client held then. `None` if it was used since.
    reviewed: Option<(Time, usize)>,
}

/// Whether storage lists a kind.
pub(super) enum KindStatus {
    Durable,
    BeingWritten(Signal),
    NeedsWrite,
}

impl RecordedKinds {
    pub(super) fn inherited(kinds: KindsByFile, can_forfeit: bool) -> Self {
        Self {
            asked_for: can_forfeit.then(Box::default),
            listed: kinds.clone(),
            durable: kinds,
            ..Self::default()
        }
    }

    /// Passes the kinds to `store`, and remembers that write.
    pub(super) fn write(&mut self, store: impl FnOnce(&KindsByFile) -> Signal) -> Signal {
        self.write.insert(store(&self.listed)).clone()
    }

    pub(super) fn latest_write(&self) -> Option<Signal> {
        self.write.clone()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.write.as_ref().is_some_and(Signal::has_failed)
    }

    /// The kinds for which further requests need not be noted.
    pub(super) fn durable_for_any_file(&self) -> Holdings {
        match self.asked_for {
            None => self.durable.any_file,
            Some(_) => Holdings::NONE,
        }
    }

    fn catch_up(&mut self) {
        if self.write.take_if(|it| it.has_succeeded()).is_some() {
            self.durable = self.listed.clone();
        }
    }

    fn note_use(&mut self, kinds: Holdings, now: Time) {
        self.catch_up();
        self.has_denied |= kinds.contains(Holdings::DENY_MODES);
        for kind in kinds.iter() {
            let used = &mut self.uses[kind.index()];
            (used.last, used.reviewed) = (now.max(used.last), None);
        }
    }

    fn status(
        &mut self,
        was_listed: bool,
        is_on_record: bool,
        is_in: impl Fn(&KindsByFile) -> bool,
    ) -> KindStatus {
        if !is_on_record && !is_in(&self.durable) {
            // Any write that puts the client back on record will list it.
            self.durable = self.listed.clone();
        }
        match &self.write {
            _ if is_in(&self.durable) => KindStatus::Durable,
            Some(it) if was_listed && !it.has_failed() => KindStatus::BeingWritten(it.clone()),
            _ => KindStatus::NeedsWrite,
        }
    }

    pub(super) fn add_any_file(
        &mut self,
        kinds: Holdings,
        is_on_record: bool,
        now: Time,
    ) -> KindStatus {
        self.note_use(kinds, now);
        let is_in = |it: &KindsByFile| it.any_file.contains(kinds);
        let was_listed = is_in(&self.listed);
        self.listed.add_any_file(kinds);
        self.status(was_listed, is_on_record, is_in)
    }

    pub(super) fn add(
        &mut self,
        kind: Holdings,
        scope: Scope,
        is_on_record: bool,
        now: Time,
    ) -> KindStatus {
        self.note_use(kind, now);
        let (Scope::Only(file) | Scope::From(file)) = scope;
        let file = FileHash::from(file);
        match &mut self.asked_for {
            Some(it) if it.files_of(kind).len() < MOST_FILES => it.add_file(kind, file),
            Some(it) => it.add_any_file(kind),
            None => {}
        }
        let is_in = |it: &KindsByFile| it.kinds_in(file).contains(kind);
        let was_listed = is_in(&self.listed);
        if !was_listed {
            let added = &mut self.uses[kind.index()].added;
            *added += 1;
            match scope {
                Scope::Only(_) if *added <= MOST_ADDED_FILES => self.listed.add_file(kind, file),
                _ => self.listed.add_any_file(kind),
            }
        }
        let status = self.status(was_listed, is_on_record, is_in);
        let is_missed = !matches!(status, KindStatus::Durable) && matches!(scope, Scope::From(_));
        if is_missed && Holdings::DELEGATIONS.contains(kind) {
            self.missed.truncate(MOST_MISSED_FILES - 1);
            self.missed.push_front((kind, file, now));
        }
        status
    }

    /// Whether `kind` is to be narrowed now, because it has not been used for a while. `held` changes
    /// with the amount of such state.
    pub(super) fn begin_review(&mut self, kind: Holdings, held: usize, now: Time) -> bool {
        let linger = match kind {
            Holdings::LOCKS => LOCKS_LINGER,
            _ => DELEGATIONS_LINGER,
        };
        let (used, has_missed) = (&mut self.uses[kind.index()], !self.missed.is_empty());
        let waits = 1 + (held.min(MOST_FILES) / HELD_PER_WAIT) as u32;
        let is_due = match used.reviewed {
            _ if !self.listed.kinds().contains(kind) => false,
            None => used.last + linger * waits <= now,
            Some((at, before)) => {
                at + REVIEW_INTERVAL * waits <= now && (before != held || has_missed)
            }
        };
        if is_due {
            (used.added, used.reviewed) = (0, Some((now, held)));
            self.missed.retain(|&(.., at)| now < at + MISSED_LINGER);
        }
        is_due
    }

    /// Narrows `kind` to the `files` that the client holds, unless it has been used since
    /// [`begin_review`](Self::begin_review). Like the next two, it says whether the record needs a write.
    pub(super) fn end_review(&mut self, kind: Holdings, mut files: BTreeSet<FileHash>) -> bool {
        files.extend(self.missed.iter().filter(|it| it.0 == kind).map(|it| it.1));
        self.uses[kind.index()].reviewed.is_some() && self.narrow(kind, &files)
    }

    /// Deny modes stay once they are used, so that no later OPEN waits for storage.
    pub(super) fn drop_inherited_deny_modes(&mut self) -> bool {
        !self.has_denied && self.narrow(Holdings::DENY_MODES, &BTreeSet::new())
    }

    /// Keeps only what the client has asked for in this run.
    pub(super) fn forfeit_inherited(&mut self) -> bool {
        let Some(asked_for) = self.asked_for.take() else {
            return false;
        };
        let mut has_narrowed = self.drop_inherited_deny_modes();
        for kind in ((Holdings::LOCKS | Holdings::DELEGATIONS) - asked_for.any_file).iter() {
            has_narrowed |= self.narrow(kind, asked_for.files_of(kind));
        }
        has_narrowed
    }

    fn narrow(&mut self, kind: Holdings, kept: &BTreeSet<FileHash>) -> bool {
        self.catch_up();
        self.durable.narrow(kind, kept);
        self.listed.narrow(kind, kept)
    }
}
