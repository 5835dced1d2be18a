//! What the client sends in each row, and how it checks the replies.

mod create;
mod getattr;
mod lock;
mod open_close;
mod readdir;
mod remove;

use anyhow::Result;

use super::stage::Stage;
use super::{Round, Row};

pub(super) async fn measure(stage: &Stage<'_>) -> Result<Round> {
    match stage.row {
        Row::OpenClose | Row::OneOwner => open_close::measure(stage).await,
        Row::Getattr => getattr::measure(stage).await,
        Row::OpentestAsync | Row::OpentestSync => create::measure(stage, stage.setup.minor).await,
        Row::OpentestMutex => create::measure(stage, 0).await,
        Row::Lock => lock::measure(stage).await,
        Row::Readdir => readdir::measure(stage).await,
        Row::RemoveAsync | Row::RemoveSync => remove::measure(stage).await,
    }
}
