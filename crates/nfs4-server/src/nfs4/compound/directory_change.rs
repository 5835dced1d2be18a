//! What an operation that changes a directory owes to the directory's delegations.

use nfs4_export::{Error, Exports, FileType, InodeKey, MayWait, Name, Node, Rights, Wait};
use nfs4_state::IoPermit;

use super::Compound;
use crate::request::Outcome;
use crate::runtime::clock;
use crate::state::{ServerHost, State, convert};

/// What must be true of a directory for an operation to change it.
#[derive(Clone, Copy)]
pub(crate) enum Precondition<'n> {
    Lacks(Name<'n>),
    Has(Name<'n>),
    None,
}

/// Keep this while the directory is changed, and then pass it to `end_directory_change`.
pub(crate) struct DirectoryChange<'a> {
    directory: InodeKey,
    _guard: Option<Guard<'a>>,
}

enum Guard<'a> {
    /// No other client has a delegation, or can get one.
    Permitted { _permit: IoPermit<'a, ServerHost> },
    /// Others have one, and keep it, since the operation is expected to change nothing.
    Unexpected { _check: RecallIfChanged<'a> },
}

/// Recalls afterwards, as for a local program, if the directory has changed after all.
struct RecallIfChanged<'a> {
    state: &'a State,
    exports: &'a Exports,
    directory: Node,
    before: u64,
}

impl Drop for RecallIfChanged<'_> {
    fn drop(&mut self) {
        let after = self.exports.attributes(&self.directory, Wait::Never);
        if !after.is_ok_and(|it| it.change == self.before) {
            (self.exports.directory_watcher()).inspect(|it| it.note_change(self.directory.key()));
            let key = convert::file_key(self.directory.key());
            self.state.recall(key, clock::now());
        }
    }
}

impl<'a> Compound<'a> {
    /// Waits a moment for the recalls, and then fails with DELAY. A caller who may not write the
    /// directory causes none, nor does `mkdir -p` or an `O_CREAT` of an existing file.
    pub(crate) async fn begin_directory_change(
        &self,
        directory: &Node,
        precondition: Precondition<'_>,
        may_wait: MayWait,
    ) -> Outcome<DirectoryChange<'a>> {
        Ok(DirectoryChange {
            directory: directory.key(),
            _guard: self.guard(directory, precondition, may_wait).await?,
        })
    }

    /// `after` is the change attribute that the reply will give.
    pub(crate) fn end_directory_change(&self, change: DirectoryChange<'a>, after: u64) {
        let directory = change.directory;
        drop(change);
        self.note_seen(directory, after);
    }

    async fn guard(
        &self,
        directory: &Node,
        precondition: Precondition<'_>,
        may_wait: MayWait,
    ) -> Outcome<Option<Guard<'a>>> {
        if directory.file_type() != FileType::Directory {
            return Ok(None);
        }
        let (state, exports) = (self.state, self.exports);
        let (key, client) = (
            convert::file_key(directory.key()),
            self.requester().client_id(),
        );
        if state.delegations().is_delegated_to_others(key, client) {
            let before = exports.attributes(directory, may_wait.into())?.change;
            if !self.expects_change(directory, precondition, may_wait)? {
                let directory = directory.clone();
                let _check = RecallIfChanged {
                    state,
                    exports,
                    directory,
                    before,
                };
                return Ok(Some(Guard::Unexpected { _check }));
            }
        }
        let begin = || state.begin_attribute_change(self.requester(), key, None);
        let _permit = self.retry_deadline().retry_on_delay(key, begin).await?;
        Ok(Some(Guard::Permitted { _permit }))
    }

    /// Call this with each change attribute that the reply gives for a directory.
    pub(crate) fn note_seen(&self, directory: InodeKey, change: u64) {
        if let Some(client) = self.sequencing.try_slot().map(|it| it.client_id()) {
            (self.service.seen_changes).note(client, directory, change);
        }
    }

    fn expects_change(
        &self,
        directory: &Node,
        precondition: Precondition<'_>,
        may_wait: MayWait,
    ) -> Outcome<bool> {
        let (caller, exports, wait) = (&self.current()?.caller, self.exports, may_wait.into());
        let rights = exports.access(caller, directory, Rights::MODIFY, wait)?;
        let find = |name| exports.lookup(caller, directory, name, wait);
        Ok(!rights.granted.is_empty()
            && match precondition {
                Precondition::Lacks(name) => find(name).is_err(),
                Precondition::Has(name) => find(name).err() != Some(Error::NoEnt),
                Precondition::None => true,
            })
    }
}
