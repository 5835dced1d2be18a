//! The running server, as the program's own threads see it.
//!
//! They hold it weakly between requests, so that they need no stopping.

use std::time::Duration;

use anyhow::{Context, anyhow};
use nfs4_server::admin::Admin;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::systemd;
use crate::table::Source;

const WAIT_FOR_EARLIER_RELOAD: Duration = Duration::from_secs(30);

pub struct Running {
    pub admin: Admin,
    /// Held during a reload, so that an older table cannot overtake a newer one.
    source: Mutex<Source>,
}

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub served: usize,
    pub warnings: Vec<String>,
    /// Why each export that cannot be served cannot be.
    pub skipped: Vec<String>,
}

impl Running {
    pub fn new(admin: Admin, source: Source) -> Self {
        let source = Mutex::new(source);
        Self { admin, source }
    }

    /// Logs its outcome too. It may wait for the name service, and for each exported disk.
    pub fn reload(&self) -> anyhow::Result<Reloaded> {
        let outcome = self
            .source
            .try_lock_for(WAIT_FOR_EARLIER_RELOAD)
            .context("an earlier reload still waits for a disk or the name service")
            .and_then(|source| systemd::while_reloading(|| self.load(&source)));
        outcome
            .map_err(|error| anyhow!("{error:#}; the old exports stay in force"))
            .inspect_err(|error| tracing::warn!("{error}"))
    }

    fn load(&self, source: &Source) -> anyhow::Result<Reloaded> {
        let (exports, warnings) = source.read()?;
        let skipped = self.admin.reload(&exports)?;
        tracing::info!("reloaded {}", source.path().display());
        Ok(Reloaded {
            served: self.admin.summary().exports.len(),
            warnings,
            skipped: skipped.iter().map(ToString::to_string).collect(),
        })
    }
}
