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
    // The warm-up touches every file.
    let files = run.plan.files;
    match run.row {
        Row::OpenClose | Row::OneOwner => run.warm_and_time::<open_close::Opener>(files).await,
        Row::Getattr => run.warm_and_time::<getattr::AttributeReader>(files).await,
        Row::OpentestAsync | Row::OpentestSync => create::measure(run, run.setup.minor).await,
        Row::OpentestMutex => create::measure(run, 0).await,
        Row::Lock => run.warm_and_time::<lock::Locker>(1).await,
        Row::Readdir => run.warm_and_time::<readdir::Lister>(1).await,
        Row::RemoveAsync | Row::RemoveSync => run.time_passes::<remove::Remover>().await,
    }
}
