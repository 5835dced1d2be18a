//! Finding out whether the exports' file systems work, and which exports are not served.

use super::*;
use crate::export_table::{MountTrouble, check_directory, has_mount_point};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Why an export, or a mount inside one, is not served as it should be.
#[non_exhaustive]
pub struct ExportProblem {
    /// For an export that is not served, as it is written.
    pub path: PathBuf,
    pub kind: ProblemKind,
}

pub enum ProblemKind {
    /// Clients do not see it.
    Skipped(String),
    /// Clients wait for its disk.
    Waiting(String),
    /// Its file system has not answered for this long.
    Hung(Duration),
    /// Its file system answers with an error.
    Failed(String),
}

impl ServedExport {
    /// Lists the root, and writes there if any client may. It waits for as long as the file system does.
    pub fn check_health(&self) -> io::Result<()> {
        if !has_mount_point(&self.spec, Wait::allowed()) {
            return Err(io::Error::other("its disk is not mounted"));
        }
        check_directory(&self.spec.path, self.spec.has_writers())
    }
}

impl Exports {
    /// What is known now. It waits for no disk. A mount hangs once a check has run for `timeout`.
    pub fn problems(&self, timeout: Duration) -> Vec<ExportProblem> {
        let table = self.table.snapshot();
        let unserved = table
            .unserved()
            .iter()
            .map(|(path, it)| match it.expects_disk {
                true => (path.clone(), ProblemKind::Waiting(it.reason.clone())),
                false => (path.clone(), ProblemKind::Skipped(it.reason.clone())),
            });
        let bare = table.on_bare_mount_points(&self.mounts.now());
        let bare = bare.into_iter().map(|(path, point)| {
            let reason = format!("its disk is no longer mounted at {}", point.display());
            (path.into(), ProblemKind::Waiting(reason))
        });
        let troubles = self.mount_checks.troubles(timeout).into_iter();
        let troubles = troubles.map(|(path, trouble)| match trouble {
            MountTrouble::HungFor(time) => (path, ProblemKind::Hung(time)),
            MountTrouble::Failed(reason) => (path, ProblemKind::Failed(reason)),
        });
        let all = unserved.chain(bare).chain(troubles);
        all.map(|(path, kind)| ExportProblem { path, kind })
            .collect()
    }

    /// Checks the mounts that clients may enter from an export, for [`problems`](Self::problems).
    /// The checks go on after `deadline`.
    pub fn check_inner_mounts(&self, deadline: Instant) {
        self.mount_checks.check_entered(deadline);
    }

    /// Whether an export has just been released, so that a check could make its `umount` fail.
    pub fn is_kept_closed(&self, export: &ServedExport) -> bool {
        self.table.releases().keeps_closed(&export.spec.path)
    }
}
