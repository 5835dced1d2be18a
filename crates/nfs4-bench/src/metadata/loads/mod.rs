//! What the client sends in each row, and how it checks the replies.

mod create;
mod getattr;
mod lock;
mod open_close;
mod readdir;
mod remove;

use anyhow::Result;

use super::run::RowRun;
use super::{Round, Row};

pub(super) async fn measure(run: &RowRun<'_>) -> Result<Round> {
    match run.row {
        Row::OpenClose | Row::OneOwner => open_close::measure(run).await,
        Row::Getattr => getattr::measure(run).await,
        Row::OpentestAsync | Row::OpentestSync => create::measure(run, run.setup.minor).await,
        Row::OpentestMutex => create::measure(run, 0).await,
        Row::Lock => lock::measure(run).await,
        Row::Readdir => readdir::measure(run).await,
        Row::RemoveAsync | Row::RemoveSync => remove::measure(run).await,
    }
}
