//! Answers on the control socket. `nfs4d status --json` prints [`Status`], so its fields may be
//! added to but never changed.

use std::collections::HashSet;

use nfs4_server::admin::report::{ExportHealth, Problem, Summary};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Status {
    Serving {
        #[serde(flatten)]
        server: Box<Summary>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: Option<GroupStatus>,
    },
    NotServing {
        version: String,
        pid: u32,
        group: GroupStatus,
    },
}

#[derive(Serialize, Deserialize)]
pub struct GroupStatus {
    pub name: String,
    pub role: String,
    /// The host that serves, if one does and etcd answers.
    pub serving: Option<String>,
    pub standbys: Vec<String>,
    pub trouble: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub served: usize,
    pub warnings: Vec<String>,
    /// For each export that cannot be served, the reason.
    pub skipped: Vec<String>,
}

/// The installed program could start.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub warnings: Vec<String>,
    /// Those that it is permitted, as bits.
    pub capabilities: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Upgraded {
    pub version: String,
    pub program: String,
}

#[derive(Serialize, Deserialize)]
pub struct Health {
    pub is_healthy: bool,
    pub text: String,
}

impl Health {
    /// A problem that fails no export's check is only a warning: the server's other exports work,
    /// and taking it out of service would not mend this one.
    pub fn of_exports(exports: &[ExportHealth], problems: &[Problem]) -> Self {
        let failed = exports.iter().filter(|it| it.failure.is_some());
        let failed = HashSet::<_>::from_iter(failed.map(|it| &it.path));
        let mut lines = Vec::from_iter(exports.iter().map(|export| match &export.failure {
            None => format!("ok {}\n", export.path),
            Some(failure) => format!("failed {}: {failure}\n", export.path),
        }));
        if exports.is_empty() {
            lines.push("failed: nothing is exported\n".into());
        }
        let others = problems.iter().filter(|it| !failed.contains(&it.path));
        lines.extend(others.map(|it| format!("warning: {} {it}\n", it.state.name())));
        Self {
            is_healthy: !exports.is_empty() && failed.is_empty(),
            text: lines.concat(),
        }
    }

    pub fn bad(line: impl Into<String>) -> Self {
        Self {
            is_healthy: false,
            text: line.into() + "\n",
        }
    }
}
