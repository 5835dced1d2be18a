//! Each owner removes all its files.

use std::fs;

use anyhow::{Context, Result};

use crate::metadata::run::{Stream, User};
use crate::retry::retry;

pub(super) struct Remover {
    user: User,
    next: usize,
}

impl Stream for Remover {
    async fn prepare(user: User) -> Result<Self> {
        Ok(Self { user, next: 0 })
    }

    async fn step(&mut self) -> Result<u64> {
        let (user, name) = (&self.user, &self.user.local.files[self.next].name);
        retry!(user.client.remove(&user.directory, name))?;
        self.next += 1;
        Ok(1)
    }

    async fn finish(self) -> Result<()> {
        fs::remove_dir(&self.user.local.path).context("REMOVE left a file behind")
    }
}
