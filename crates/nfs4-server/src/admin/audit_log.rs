//! What an administrator asks of the audit log, if there is one.

use std::time::Duration;

use super::Admin;
use crate::audit::{AuditError, AuditLog};

impl Admin {
    /// For logrotate. After a failure the old file stays in use. It waits only briefly.
    pub fn reopen_audit_log(&self) -> Result<(), AuditError> {
        self.service.audit().map_or(Ok(()), AuditLog::reopen)
    }

    /// Like [`Self::reopen_audit_log`], but neither waits nor tells of a failure.
    pub fn start_reopening_audit_log(&self) {
        drop(self.service.audit().map(AuditLog::start_reopening));
    }

    /// False if its disk hangs or is frozen.
    pub fn audit_log_answers_within(&self, timeout: Duration) -> bool {
        (self.service.audit()).is_none_or(|it| it.answers_within(timeout))
    }

    pub fn lost_audit_lines(&self) -> u64 {
        self.service.audit().map_or(0, AuditLog::lost_lines)
    }
}
