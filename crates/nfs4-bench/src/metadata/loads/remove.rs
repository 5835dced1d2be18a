//! Each owner removes all its files.

use std::fs;

use anyhow::{Context, Result};

use crate::metadata::Round;
use crate::metadata::stage::{Limit, Stage, Stream, User};
use crate::reach::patiently;

pub(super) async fn measure(stage: &Stage<'_>) -> Result<Round> {
    let limit = Limit::Steps(stage.row.plan(stage.setup).files);
    let mut round = Round::default();
    while stage.setup.wants_another_pass(&round) {
        let (client, users) = stage.populate().await?;
        let mut streams = users
            .into_iter()
            .map(|user| Remover { user, next: 0 })
            .collect();
        stage.time(&mut streams, limit, &mut round).await?;
        for Remover { user, .. } in streams {
            fs::remove_dir(&user.home.path).context("REMOVE left a file behind")?;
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
            home,
        } = &self.user;
        patiently!(client.remove(directory, &home.files[self.next].name))?;
        self.next += 1;
        Ok(1)
    }
}
