//! What an administrator asks of the audit log, if there is one.

use super::Admin;
use crate::audit::{AuditError, AuditLog};

impl Admin {
    /// For logrotate. After a failure the old file stays in use. It waits only briefly.
    pub fn reopen_audit_log(&self) -> Result<(), AuditError> {
        self.service.audit().map_or(Ok(()), AuditLog::reopen)
    }

    pub fn lost_audit_lines(&self) -> u64 {
        self.service.audit().map_or(0, AuditLog::lost_lines)
    }
}
