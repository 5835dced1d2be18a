//! An installed `nfs4d` that a test can replace, as a package would.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Setup, nfs4d, run};

/// A directory that any user can read. It starts with a symlink to the program.
pub struct Installation(TempDir);

impl Installation {
    pub fn create() -> Self {
        let installation = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(installation.0.path(), Permissions::from_mode(0o755)).unwrap();
        installation.link_to(nfs4d().get_program());
        installation
    }

    pub fn program(&self) -> PathBuf {
        self.path("nfs4d")
    }

    /// Another file in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs the server from here, as the user who runs the test.
    pub fn setup(&self) -> Setup {
        Setup {
            program: Some(self.program()),
            ..Setup::privileged()
        }
    }

    pub fn link_to(&self, target: impl AsRef<Path>) {
        symlink(target, self.path("new")).unwrap();
        fs::rename(self.path("new"), self.program()).unwrap();
    }

    /// Installs a copy of the program.
    pub fn copy(&self) {
        self.install(nfs4d().get_program().as_ref());
    }

    pub fn write(&self, contents: &str) {
        fs::write(self.path("source"), contents).unwrap();
        self.install(&self.path("source"));
    }

    /// Installs a script that runs `check` in an upgrade's check and `start` at the start, and then
    /// the program with the script's arguments. In both, `$nfs4d` is the program and `$here` this
    /// directory.
    pub fn script(&self, check: &str, start: &str) {
        let (program, here) = (PathBuf::from(nfs4d().get_program()), self.0.path());
        self.write(&format!(
            "#!/bin/sh\nnfs4d='{}' here='{}'\n\
             if [ \"$1\" = serve ]; then :\n{start}\nelse :\n{check}\nfi\n\
             exec \"$nfs4d\" \"$@\"\n",
            program.display(),
            here.display()
        ));
    }

    /// A child writes the file. If this process did, another test's child could inherit the
    /// descriptor, and the file would be too busy to execute.
    fn install(&self, source: &Path) {
        run(Command::new("install").arg(source).arg(self.path("new")));
        fs::rename(self.path("new"), self.program()).unwrap();
    }
}
