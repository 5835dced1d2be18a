//! The parts of one request in progress. They belong to the request's task, so none has a lock.
//!
//! | Part | Job |
//! |---|---|
//! | [`Sender`] | Who sent the request, and which exports admit them |
//! | [`Operations`] | The operations, decoded one at a time |
//! | [`Filehandles`] | The current and saved filehandles |
//! | [`Sequencing`] | The session's slot or the 4.0 owner's seqid, and cached replies |
//! | [`CompoundReply`] | The reply so far |
//! | [`DiskAccess`] | Calling the exports, on a worker if the call must wait |
//! | [`RetryDeadline`] | Waiting briefly for a recall, in place of answering DELAY |

pub(crate) mod audited;
mod disk_access;
mod failure;
mod filehandles;
mod operations;
mod reply;
mod retry;
mod sender;
mod sequencing;

pub(crate) use disk_access::DiskAccess;
pub(crate) use failure::{Cause, Failure, Outcome, require};
pub(crate) use filehandles::{CurrentFh, Filehandles};
pub(crate) use operations::Operations;
pub(crate) use reply::CompoundReply;
pub(crate) use retry::RetryDeadline;
pub(crate) use sender::{SavedSender, Sender};
pub(crate) use sequencing::{Retry, Sequencing};
