//! The audit log: what its lines say, their paths and their order, and its file.

mod file;
mod lines;
mod paths;
mod stalls;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Server, Setup, eventually};
use nfs4_wire::Status;
use serde_json::Value;
use tempfile::TempDir;

/// Where a test's audit log goes.
pub struct AuditFile {
    pub path: PathBuf,
    _home: TempDir,
}

impl AuditFile {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::set_permissions(home.path(), Permissions::from_mode(0o777)).unwrap();
        let path = home.path().join("audit.log");
        Self { path, _home: home }
    }

    pub fn flag(&self, setup: Setup) -> Setup {
        setup.flag("--audit-log", self.path.to_str().unwrap())
    }

    /// The lines of all that has been answered. In paths, `$` stands for the export's.
    pub async fn lines(&self, server: &Server) -> Result<Vec<Value>> {
        static BARRIERS: AtomicU32 = AtomicU32::new(0);
        let barrier = format!("barrier-{}-", BARRIERS.fetch_add(1, Relaxed));
        let client = server.client(0).await;
        let removed = client.remove(&client.root().await?, &barrier).await;
        assert_ne!(removed.status(), Status::OK);
        let mut text = String::new();
        eventually("the audit log", async || {
            text = fs::read_to_string(&self.path).unwrap_or_default();
            Ok(text.contains(&barrier) && text.ends_with('\n'))
        })
        .await?;
        let export = server.setup.export.canonicalize().unwrap();
        let text = text.replace(export.to_str().unwrap(), "$");
        let others = text.lines().filter(|it| !it.contains("barrier-"));
        Ok(others.flat_map(parse).collect())
    }

    /// Each line as its operation, path and status.
    pub async fn summary(&self, server: &Server) -> Result<Vec<String>> {
        let fields =
            |it: &Value| ["operation", "path", "status"].map(|key| text(it, key).to_owned());
        let lines = self.lines(server).await?;
        Ok(lines.iter().map(|it| fields(it).join(" ")).collect())
    }
}

#[track_caller]
fn text<'a>(line: &'a Value, key: &str) -> &'a str {
    let value = line[key].as_str();
    value.unwrap_or_else(|| panic!("{line} has no {key}"))
}

fn parse(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}

/// The last component of each line's path.
fn names_in(file: &Path) -> Vec<String> {
    let name = |line: &Value| text(line, "path").rsplit('/').next().unwrap().to_owned();
    let lines = parse(&fs::read_to_string(file).unwrap());
    lines.iter().map(name).collect()
}
