//! Which operations get a line in the audit log, and what it says.
//!
//! A change of names is recorded as it is made, when the export reports it. Any other line is made
//! at the end of its operation, from the arguments. Either way that is before the reply.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nfs4_export::{Error, NameChange, NameChangeKind, NameObserver};
use nfs4_state::{IoPermit, LockKind, Modes};
use nfs4_wire::{Bitmap, OpCode, OpenArgs, Status};

use super::Compound;
use crate::audit::Line;
use crate::request::audited::{self, Audited, Existing};
use crate::request::{CurrentFh, Outcome};
use crate::state::ServerHost;

/// How long a request searches for a file whose name the kernel has lost.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(250);
const SEARCH_PAUSE: Duration = Duration::from_millis(2);

/// The key of a path, and those of the inode and the name that stand in for an unknown one.
type PathKeys = [&'static str; 3];
const PATH: PathKeys = ["path", "inode", "name"];
const TO: PathKeys = ["to", "to_inode", "to_name"];
const SOURCE: PathKeys = ["source", "source_inode", "source_name"];

impl Compound<'_> {
    pub(crate) fn name_observer(&self) -> Option<&dyn NameObserver> {
        self.service.audit.as_ref().map(|_| self as _)
    }

    /// A holder opens the file without telling the server.
    pub(crate) fn would_hide_opens(&self, delegation: LockKind) -> bool {
        let log = self.service.audit.as_ref();
        log.is_some_and(|log| delegation == LockKind::Write || log.settings.reads)
    }

    /// A READ or WRITE under the user's own open is covered by the line of that open.
    pub(crate) fn excuse_from_audit(&self, permit: &IoPermit<'_, ServerHost>, io: Modes) {
        if let Some(log) = &self.service.audit
            && (io == Modes::WRITE || log.settings.reads)
            && let Some(current) = self.handles.try_current()
        {
            // Clients read through an open for writing, to fill their pages.
            let opened = permit.access_of(current.caller.uid());
            let is_covered = opened.contains(io) || opened.contains(Modes::WRITE);
            self.is_audit_done.store(is_covered, Relaxed);
        }
    }

    /// Spares [`Self::audit`] for the SETATTR that follows each exclusive create.
    pub(crate) fn excuse_times_from_audit(&mut self, attributes: Bitmap) {
        if self.service.audit.is_some() {
            *self.is_audit_done.get_mut() = audited::are_only_times(attributes);
        }
    }

    /// Whether the operation that has just ended may need [`Self::audit`].
    #[inline]
    pub(super) fn awaits_audit(&mut self, opcode: OpCode, outcome: &Outcome) -> bool {
        let Some(log) = &self.service.audit else {
            return false;
        };
        !std::mem::take(self.is_audit_done.get_mut())
            && audited::is_recorded_at_end(opcode, outcome.is_ok(), log.settings.reads)
    }

    pub(super) async fn audit(&self, opcode: OpCode, outcome: &Outcome) {
        let failure = outcome.as_ref().err();
        let status = failure.map_or(Status::OK, |it| it.status_in(opcode, self.minor()));
        if let Some(op) = self.operations.current() {
            let applied = failure.map_or(Bitmap::EMPTY, |it| it.attributes_set());
            let audited = Audited::of(&op).map(|it| it.with_applied(applied));
            self.record(audited, status).await;
        }
    }

    /// For an OPEN that has found its file, while its directory is still current.
    pub(crate) async fn audit_open(&self, args: &OpenArgs, existing: Existing, status: Status) {
        if self.service.audit.is_some() && !self.is_audit_done.swap(true, Relaxed) {
            Box::pin(self.record(Some(Audited::of_open(args, Some(existing))), status)).await;
        }
    }

    async fn record(&self, audited: Option<Audited<'_>>, status: Status) -> Option<()> {
        let (log, audited, current) = (self.service.audit()?, audited?, self.current().ok()?);
        if (audited.is_read && !log.settings.reads) || audited::asks_for_retry(status) {
            return None;
        }
        if audited.is_io {
            let user = self.sender.uid();
            let sender = (
                user,
                self.sender.principal_name(),
                self.connection.peer.ip(),
            );
            let event = (audited.operation, current.key(), sender, status);
            log.repeats.is_first(event).then_some(())?;
        }
        let (mut saved, mut saved_file) = (None, 0);
        if audited.uses_saved {
            let file = self.handles.saved().ok()?;
            (saved, saved_file) = (self.find_path(file).await, file.key().inode);
        }
        let path = self.find_path(current).await;
        let (file, saved, path) = (current.key().inode, saved.as_deref(), path.as_deref());
        let fill = |line: &mut Line<'_>| {
            line.word("operation", audited.operation);
            match audited.old_name {
                Some(old_name) => {
                    put_path(line, PATH, saved, saved_file, Some(old_name));
                    put_path(line, TO, path, file, audited.name);
                }
                None => put_path(line, PATH, path, file, audited.name),
            }
            if audited.uses_saved && audited.old_name.is_none() {
                put_path(line, SOURCE, saved, saved_file, None);
            }
            audited.put_details(line);
            self.put_sender(line, current, status);
        };
        log.record_if(fill, || true).then_some(())
    }

    async fn find_path(&self, file: &CurrentFh) -> Option<Arc<Path>> {
        let resolve = |wait| self.exports.resolve(&file.handle, wait);
        let node = match file.node() {
            Some(node) => node.clone(),
            None => self.disk.call(file, resolve).await.ok()?,
        };
        let (find, mut since) = (|wait| self.exports.current_path(&node, wait), None);
        loop {
            let found = self.disk.call(file, find).await;
            if found != Err(Error::Searching)
                || since.get_or_insert_with(Instant::now).elapsed() > SEARCH_TIMEOUT
            {
                return found.ok();
            }
            self.task.sleep(SEARCH_PAUSE).await;
        }
    }

    fn put_sender(&self, line: &mut Line<'_>, current: &CurrentFh, status: Status) {
        let acts_as = current.caller.uid();
        let uid = self.sender.uid().unwrap_or(acts_as);
        line.number("uid", uid);
        if acts_as != uid {
            line.number("squashed_to", acts_as);
        }
        if let Some(principal) = self.sender.principal_name() {
            line.text("principal", principal.as_bytes());
        }
        line.address("address", self.sender.peer().address.ip());
        self.exports.with_spec(current.handle.export_id(), |spec| {
            line.path("export", spec.map(|it| it.path.as_path()), None)
        });
        line.word("status", status.name().unwrap_or("SERVERFAULT"));
    }
}

impl NameObserver for Compound<'_> {
    fn note(&self, change: &NameChange<'_>, are_paths_current: &dyn Fn() -> bool) -> bool {
        let (Some(log), Some(current)) = (self.service.audit(), self.handles.try_current()) else {
            return true;
        };
        self.is_audit_done.store(true, Relaxed);
        let fill = |line: &mut Line<'_>| {
            put_change(line, change);
            self.put_sender(line, current, Status::OK);
        };
        log.record_if(fill, are_paths_current)
    }
}

fn put_change(line: &mut Line<'_>, change: &NameChange<'_>) {
    let operation = match change.kind {
        NameChangeKind::Created { .. } => "create",
        NameChangeKind::Linked { .. } => "link",
        NameChangeKind::Removed => "remove",
        NameChangeKind::Renamed { .. } => "rename",
    };
    line.word("operation", operation);
    let entry = &change.entry;
    let (directory, name) = (entry.directory_path.as_deref(), entry.name.as_bytes());
    put_path(
        line,
        PATH,
        directory,
        entry.directory.key().inode,
        Some(name),
    );
    match &change.kind {
        NameChangeKind::Created { link_text } => {
            link_text.inspect(|text| line.text("target", text));
        }
        NameChangeKind::Linked { source, inode } => {
            put_path(line, SOURCE, source.as_deref(), *inode, None);
        }
        NameChangeKind::Removed => {}
        NameChangeKind::Renamed { to, replaces } => {
            let name = to.name.as_bytes();
            let directory = to.directory_path.as_deref();
            put_path(line, TO, directory, to.directory.key().inode, Some(name));
            line.flag("replaces", *replaces);
            line.flag("silly", audited::is_silly_name(name));
        }
    }
    line.word("type", audited::type_name(change.file_type));
}

/// `inode` is the number of the file at `path`, and stands in for an unknown one.
fn put_path(
    line: &mut Line<'_>,
    keys: PathKeys,
    path: Option<&Path>,
    inode: u64,
    name: Option<&[u8]>,
) {
    let [path_key, inode_key, name_key] = keys;
    line.path(path_key, path, name);
    if path.is_none() {
        line.number(inode_key, inode);
        name.inspect(|name| line.text(name_key, name));
    }
}
