//! Each owner removes all its files.

use std::fs;

use anyhow::{Context, Result};

use crate::metadata::Round;
use crate::metadata::run::{Limit, RowRun, Stream, User};
use crate::retry::retry;

pub(super) async fn measure(run: &RowRun<'_>) -> Result<Round> {
    let limit = Limit::Steps(run.row.plan(run.setup).files);
    let mut round = Round::default();
    while run.setup.wants_another_pass(&round) {
        let (client, users) = run.populate().await?;
        let mut streams = users
            .into_iter()
            .map(|user| Remover { user, next: 0 })
            .collect();
        run.time(&mut streams, limit, &mut round).await?;
        for Remover { user, .. } in streams {
            fs::remove_dir(&user.local.path).context("REMOVE left a file behind")?;
        }
        client.destroy().await?;
    }
    Ok(round)
}

struct Remover {
    user: User,
    next: usize,
}

impl Stream for Remover {
    async fn step(&mut self) -> Result<u64> {
        let User {
            client,
            directory,
            local,
        } = &self.user;
        retry!(client.remove(directory, &local.files[self.next].name))?;
        self.next += 1;
        Ok(1)
    }
}
