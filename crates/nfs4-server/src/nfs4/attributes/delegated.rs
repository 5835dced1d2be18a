//! The attributes for which a delegation's holder is the authority (RFC 8881 section 10.4.3, and
//! RFC 9754).

use std::collections::HashSet;
use std::time::{Duration, Instant};

use derive_more::Constructor;
use nfs4_export::{Handle, Node, Timestamp};
use nfs4_state::delegation::DelegationRef;
use nfs4_state::{ClientId, FileKey};
use nfs4_wire::callback::{CbGetAttrArgs, CbOp, CbOpResult};
use nfs4_wire::{Attributes, Bitmap, Fattr, Status, attr};

use super::DELEGATED_TIMES;
use super::decode::timestamp;
use crate::request::{Outcome, RetryDeadline, require};
use crate::runtime::workers::TaskControl;
use crate::state::{Backend, InodeFilter, ServerHost, convert};

const KEPT_BY_HOLDER: Bitmap = Bitmap::of(&[
    attr::CHANGE,
    attr::SIZE,
    attr::TIME_ACCESS,
    attr::TIME_METADATA,
    attr::TIME_MODIFY,
]);

/// A holder that takes longer has its delegation recalled.
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(2);

/// After this, a request recalls the remaining delegations without sending CB_GETATTR.
const MAX_QUERY_TIME: Duration = Duration::from_secs(4);

enum Answer {
    /// The size that the holder sees, if it has changes that the server has not.
    Size(Option<u64>),
    Missing,
}

/// A holder's answer to CB_GETATTR.
struct Report {
    size: u64,
    change: u64,
    /// The access and modify times.
    times: [Option<Timestamp>; 2],
}

impl Report {
    /// As in knfsd, times that were not asked for are ignored. So a holder can move the file's times
    /// only if it `keeps_times`.
    fn decode(answer: &Fattr, keeps_times: bool) -> Option<Self> {
        // Others are not worth decoding: an ACL can be long.
        if !answer.bitmap.is_subset(KEPT_BY_HOLDER | DELEGATED_TIMES) {
            return None;
        }
        let seen = Attributes::from_fattr(answer).ok()?;
        let times = match keeps_times {
            true => delegated_times(&seen).ok()?,
            false => [None; 2],
        };
        Some(Self {
            size: seen.size?,
            change: seen.change?,
            times,
        })
    }
}

/// Asks the holders of write delegations on behalf of one request.
#[derive(Constructor)]
pub(crate) struct DelegatedAttributes<'a> {
    backend: &'a Backend,
    write_delegated: &'a InodeFilter,
    task: TaskControl<'a>,
    /// The client that asks, if the request names it.
    client: Option<ClientId>,
    now: nfs4_state::Time,
}

impl DelegatedAttributes<'_> {
    /// Whether answering `wanted` for this inode might need [`Self::query_holder`].
    pub(crate) fn may_have_holder(&self, wanted: Bitmap, inode: u64) -> bool {
        self.write_delegated.may_contain(inode) && wanted.intersects(KEPT_BY_HOLDER)
    }

    /// The file's write delegation, unless the client that asks holds it.
    pub(crate) fn foreign_delegation(&self, file: FileKey) -> Option<DelegationRef<ServerHost>> {
        let delegation = self.backend.state.delegations().write_delegation(file)?;
        (Some(delegation.client_id()) != self.client).then_some(delegation)
    }

    /// Brings the file's times up to date with another client's write delegation. Returns the size
    /// that the holder sees, if it has changes that the server has not.
    pub(crate) async fn query_holder(&self, node: &Node) -> Outcome<Option<u64>> {
        if let Answer::Size(size) = self.ask_holder(node).await? {
            return Ok(size);
        }
        let file = convert::file_key(node.key());
        self.recall_and_wait(&[file]).await?;
        Ok(None)
    }

    /// Like [`Self::query_holder`] for many files, with the sizes by inode. A holder that does not
    /// answer is asked only once, and its delegations of these files are recalled together.
    pub(crate) async fn query_holders(&self, files: &[Handle]) -> Outcome<Vec<(u64, Option<u64>)>> {
        let (started, mut silent) = (Instant::now(), HashSet::new());
        let (mut sizes, mut unanswered) = (Vec::new(), Vec::new());
        for handle in files {
            let key = convert::file_key(handle.key());
            let may_wait = self.task.move_to(handle.file_system_index()).await;
            let holder = self.foreign_delegation(key).map(|it| it.client_id());
            let gives_up = silent.contains(&holder) || started.elapsed() > MAX_QUERY_TIME;
            let answer = match self.backend.exports.resolve(handle, may_wait.into()) {
                Ok(_) if gives_up => Answer::Missing,
                Ok(node) => self.ask_holder(&node).await?,
                Err(_) => Answer::Size(None),
            };
            if let Answer::Size(size) = answer {
                sizes.push((key.inode, size));
            } else {
                sizes.push((key.inode, None));
                silent.insert(holder);
                unanswered.push(key);
            }
        }
        self.recall_and_wait(&unanswered).await?;
        Ok(sizes)
    }

    async fn ask_holder(&self, node: &Node) -> Outcome<Answer> {
        let Backend { state, exports, .. } = self.backend;
        let key = convert::file_key(node.key());
        let Some(delegation) = self.foreign_delegation(key) else {
            return Ok(Answer::Size(None));
        };
        let mut request = Bitmap::of(&[attr::CHANGE, attr::SIZE]);
        let keeps_times = delegation.timestamps;
        if keeps_times {
            request = request | DELEGATED_TIMES;
        }
        let op = CbOp::GetAttr(CbGetAttrArgs {
            handle: convert::wire_handle(delegation.handle()),
            request,
        });
        let (holder, granted_at) = (delegation.client_id(), delegation.change);
        drop(delegation);

        let channel = state.clients().callback(holder);
        let call = async move { channel?.calls.call(op, None, CALLBACK_TIMEOUT).await.ok() };
        let report = match self.backend.workers().network().spawn(call).await {
            Ok(Some(CbOpResult::GetAttr(result))) => Report::decode(&result.attrs, keeps_times),
            _ => None,
        };
        let Some(Report {
            size,
            change,
            times: [atime, mtime],
        }) = report
        else {
            return Ok(Answer::Missing);
        };
        let may_wait = self.task.move_to(node.handle().file_system_index()).await;
        let file = exports.attributes(node, may_wait.into())?;
        // Linux reports the change attribute of the grant, and other clients the last that they
        // saw.
        let is_modified = size != file.size || ![granted_at, file.change].contains(&change);
        // A holder may go on reporting a change after it has written it and then set the mtime.
        let may_have_set_mtime =
            size == file.size && file.change != granted_at && file.mtime != file.ctime;
        if mtime.is_some_and(|mtime| mtime > file.mtime) {
            let flush = exports.adopt_times(None, node, atime, mtime, may_wait)?;
            flush.await?;
        } else if is_modified && may_have_set_mtime {
            exports.touch_ctime(node, may_wait)?;
        } else if is_modified {
            exports.touch(node, may_wait)?;
        }
        Ok(Answer::Size(is_modified.then_some(size)))
    }

    async fn recall_and_wait(&self, files: &[FileKey]) -> Outcome {
        let recall = |file| {
            let is_delegated = self.foreign_delegation(file).is_some();
            is_delegated.then(|| self.backend.state.recall(file, self.now))
        };
        let recalled = Vec::from_iter(files.iter().filter(|&&file| recall(file).is_some()));
        let mut deadline = RetryDeadline::new(self.backend);
        for &file in recalled {
            while recall(file).is_some() {
                require(deadline.wait_for_recalls(file).await, Status::DELAY)?;
            }
        }
        Ok(())
    }
}

/// The access and modify times that a holder reports.
pub(crate) fn delegated_times(given: &Attributes) -> Result<[Option<Timestamp>; 2], Status> {
    let times = [given.time_deleg_access, given.time_deleg_modify];
    let is_valid = |time: &nfs4_wire::Time| time.nanoseconds < 1_000_000_000;
    require(times.iter().flatten().all(is_valid), Status::INVAL)?;
    Ok(times.map(|time| time.map(timestamp)))
}
