//! The parts of one request in progress.

mod failure;
mod filehandles;
mod replay;
mod retry;
mod saved_sender;
mod sender;

pub(crate) use failure::{Failure, Outcome};
pub(crate) use filehandles::CurrentFh;
pub(crate) use replay::Retry;
pub(crate) use retry::RetryDeadline;
pub(crate) use saved_sender::SavedSender;
pub(crate) use sender::Sender;
