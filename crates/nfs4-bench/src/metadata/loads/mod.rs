//! What the client sends in each row, and how it checks the replies.

mod create;
mod getattr;
mod lock;
mod open_close;
mod readdir;
mod remove;

use anyhow::Result;

use super::Round;
use super::row::Work;
use super::run::RowRun;

pub(super) async fn measure(run: &RowRun<'_>) -> Result<Round> {
    // The warm-up touches every file.
    let files = run.plan.files;
    match run.row.work() {
        Work::Open => run.warm_and_time::<open_close::Opener>(files).await,
        Work::Getattr => run.warm_and_time::<getattr::AttributeReader>(files).await,
        Work::Create => create::measure(run).await,
        Work::Lock => run.warm_and_time::<lock::Locker>(1).await,
        Work::List => run.warm_and_time::<readdir::Lister>(1).await,
        Work::ListOnce => run.time_first::<readdir::Lister>().await,
        Work::Remove => run.time_passes::<remove::Remover>().await,
    }
}
