//! The running server, as the program's own threads see it.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nfs4_server::admin::Admin;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::control::{Request, success};
use crate::instance::{Health, Instance};
use crate::systemd;
use crate::table::Source;

const WAIT_FOR_EARLIER_RELOAD: Duration = Duration::from_secs(30);

pub struct Running {
    admin: Admin,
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

impl Instance for Running {
    fn answer(&self, request: Request) -> anyhow::Result<String> {
        let admin = &self.admin;
        match request {
            Request::Status => success(admin.summary()),
            Request::Clients => success(admin.clients()),
            Request::Opens => success(admin.opens()),
            Request::Locks => success(admin.locks()),
            Request::Sample(period) => success(admin.sample(period)),
            Request::Evict(client) => success(admin.evict(&client)?),
            Request::Reload => success(self.reload()?),
            Request::Handover => bail!("this server is in no failover group; see `serve --etcd`"),
            Request::Flush => admin.flush().map_err(anyhow::Error::msg).and_then(success),
            Request::Metrics => success(self.metrics()?),
            Request::Health(timeout) => success(self.health(timeout)),
            Request::Ping(timeout) => success(self.responds_within(timeout)),
        }
    }

    fn metrics(&self) -> anyhow::Result<String> {
        Ok(self.admin.metrics())
    }

    fn health(&self, timeout: Duration) -> Health {
        if !self.responds_within(timeout) {
            return Health::bad("failed: the server's threads do not respond");
        }
        let exports = self.admin.health(timeout);
        if exports.is_empty() {
            return Health::bad("failed: nothing is exported");
        }
        let lines = exports.iter().map(|export| match &export.failure {
            None => format!("ok {}\n", export.path),
            Some(failure) => format!("failed {}: {failure}\n", export.path),
        });
        Health {
            is_healthy: exports.iter().all(|export| export.failure.is_none()),
            text: lines.collect(),
        }
    }

    fn responds_within(&self, timeout: Duration) -> bool {
        self.admin.responds_within(timeout)
    }
}
