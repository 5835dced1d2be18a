//! Answers the control socket, the HTTP port and the watchdog for a running server.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use nfs4_export::Importance;
use nfs4_server::admin::{Admin, PathFilter};
use nfs4_server::limited;
use parking_lot::Mutex;

use crate::config::exports::ExportsSource;
use crate::control::reports::{Health, Reloaded};
use crate::control::{Request, success};
use crate::endpoints::{Instance, systemd};
use crate::process::{log, log_level, threads::TASKS};

const RELOAD_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// An export that answers within this time never counts as hung.
const MIN_HEALTH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RunningServer {
    /// Requests wait for it, so that their threads can be started before the server.
    admin: OnceLock<Arc<Admin>>,
    source: ExportsSource,
    /// Held during a reload, so that an older table cannot overtake a newer one.
    reloading: Mutex<()>,
}

impl RunningServer {
    pub fn new(source: ExportsSource) -> Self {
        let (admin, reloading) = Default::default();
        Self {
            admin,
            source,
            reloading,
        }
    }

    pub fn source(&self) -> &ExportsSource {
        &self.source
    }

    pub fn set_admin(&self, admin: Admin) {
        self.admin.get_or_init(|| Arc::new(admin));
    }

    pub fn admin(&self) -> &Arc<Admin> {
        self.admin.wait()
    }

    /// Also logs the outcome. It may wait for the name service, and for each exported disk.
    pub fn reload(&self) -> anyhow::Result<Reloaded> {
        self.reload_if(|| true)
    }

    /// `are_unchanged` is asked about the files once they have been read.
    pub fn reload_if(&self, are_unchanged: impl FnOnce() -> bool) -> anyhow::Result<Reloaded> {
        // First, so that logrotate gets its new file whatever is wrong with the exports.
        let reopened = self.admin().reopen_audit_log();
        let warning = reopened
            .err()
            .map(|it| format!("{it}; the old file stays in use"));
        warning.iter().for_each(|it| tracing::warn!("{it}"));
        // Nor may a revocation depend on the exports, or wait for an earlier reload.
        let tls = self.admin().reload_tls();
        let load = || {
            tls?;
            self.load(are_unchanged)
        };
        let outcome = self
            .reloading
            .try_lock_for(RELOAD_LOCK_TIMEOUT)
            .context("an earlier reload still waits for a disk or the name service")
            .and_then(|_lock| systemd::while_reloading(load));
        let with_warning = |mut reloaded: Reloaded| {
            reloaded.warnings.extend(warning);
            reloaded.warnings.extend(self.admin().tls_warning());
            reloaded
        };
        outcome
            .map(with_warning)
            .map_err(|error| anyhow!("{error:#}; the old exports stay in force"))
            .inspect_err(|error| tracing::warn!("{error}"))
    }

    fn list(&self, listing: &Request, filter: Option<&PathFilter>) -> anyhow::Result<String> {
        let admin = self.admin();
        match listing {
            Request::Clients => success(admin.clients(filter)),
            Request::Opens => success(admin.opens(filter)),
            Request::Locks => success(admin.locks(filter)),
            Request::Delegations => success(admin.delegations(filter)),
            _ => bail!("only a listing takes a path"),
        }
    }

    fn health_of_exports(&self, timeout: Duration) -> Health {
        if !self.admin().responds_within(timeout) {
            return Health::bad("failed: the server's threads do not respond");
        }
        let exports = self.admin().health(timeout);
        Health::of_exports(&exports, &self.admin().check_for_problems())
    }

    fn load(&self, are_unchanged: impl FnOnce() -> bool) -> anyhow::Result<Reloaded> {
        let (exports, warnings) = self.source.read()?;
        ensure!(are_unchanged(), "a file changed while it was read");
        let skipped = self.admin().reload(&exports)?;
        tracing::info!("reloaded {}", self.source.path().display());
        Ok(Reloaded {
            served: self.admin().summary().exports.len(),
            warnings,
            skipped: skipped.iter().map(ToString::to_string).collect(),
        })
    }
}

impl Instance for RunningServer {
    fn answer(&self, request: Request) -> anyhow::Result<String> {
        let admin = self.admin();
        match request {
            Request::Status => success(admin.summary()),
            Request::Clients | Request::Opens | Request::Locks | Request::Delegations => {
                self.list(&request, None)
            }
            Request::Beneath(path, listing) => self.list(&listing, Some(&admin.filter(&path)?)),
            Request::StartWatch(query) => success(admin.start_watch(&query)?),
            Request::RenewWatch(id) => success(admin.renew_watch(id)),
            Request::Activity(id, rows) => success(admin.activity(id, rows)),
            Request::StopWatch(id) => {
                admin.stop_watch(id);
                success(())
            }
            Request::Evict(client) => success(admin.evict(&client)?),
            Request::Release(path, timeout) => {
                success(admin.release(&admin.filter(&path)?, timeout))
            }
            Request::Limits => success(admin.rate_limits()),
            Request::ChangeLimit(change) => success(admin.change_rate_limit(&change)?),
            Request::Reload => success(self.reload()?),
            Request::LogLevel(level) => success(log_level::change(level)),
            Request::Handover => bail!("this server is in no failover group; see `serve --etcd`"),
            Request::Upgrade => bail!(crate::upgrade::IN_A_GROUP),
            Request::Flush => admin.flush().map_err(anyhow::Error::msg).and_then(success),
            Request::Metrics => success(self.metrics()?),
            Request::Health(timeout) => success(self.health(timeout)),
            Request::Ping(timeout) => success(self.responds_within(timeout)),
        }
    }

    fn metrics(&self) -> anyhow::Result<String> {
        let help = "Lines that the audit log did not take.";
        let lost = log::counter(
            "nfs4d_audit_lines_lost",
            help,
            self.admin().lost_audit_lines(),
        );
        Ok(log::dropped_metric("nfs4d_log_lines_dropped") + &lost + &self.admin().metrics())
    }

    fn health(&self, timeout: Duration) -> Health {
        let mut health = self.health_of_exports(timeout);
        for task in TASKS.stuck(timeout) {
            let is_essential = task.importance == Importance::Essential;
            let verdict = if is_essential { "failed" } else { "warning" };
            health.is_healthy &= !is_essential;
            health.text += &format!("{verdict}: {task}\n");
        }
        if let Some(warning) = self.admin().tls_warning() {
            health.text += &format!("warning: {warning}\n");
        }
        health
    }

    fn responds_within(&self, timeout: Duration) -> bool {
        let stuck = TASKS.stuck(timeout);
        for task in &stuck {
            limited!(warn, "{task}");
        }
        // A task may be stuck on a hung export, as when the state directory is on it. The process
        // could then not even exit, so a restart would only stop the other exports too.
        let check_timeout = MIN_HEALTH_TIMEOUT.max(timeout / 4);
        let an_export_hangs = || {
            self.admin()
                .health(check_timeout)
                .iter()
                .any(|it| it.hangs())
        };
        let is_essential_stuck = stuck
            .iter()
            .any(|it| it.importance == Importance::Essential);
        (!is_essential_stuck || an_export_hangs()) && self.admin().responds_within(timeout)
    }
}
