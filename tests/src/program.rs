//! Finding and running the `nfs4d` program.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::Instant;

use crate::{POLL, TIMEOUT};

/// A command that runs the program, as built from the present sources.
pub fn nfs4d() -> Command {
    static DIRECTORY: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let given = || env::var_os("NFS4D_BIN_DIR").map(|directory| Ok(directory.into()));
    match DIRECTORY.get_or_init(|| given().unwrap_or_else(build)) {
        Ok(directory) => Command::new(directory.join("nfs4d")),
        Err(errors) => panic!("cannot build nfs4d:\n{errors}"),
    }
}

/// Cargo builds no other package's program for a test, so an existing `nfs4d` may be stale.
fn build() -> Result<PathBuf, String> {
    let test = env::current_exe().unwrap();
    let directory = test.ancestors().nth(2).expect("TARGET/PROFILE/deps/TEST");
    let profile = match directory.file_name().unwrap().to_str().unwrap() {
        "debug" => "dev",
        other => other,
    };
    // Cargo describes this package in the environment, and `ring` is built again whenever that differs.
    let describes_package = |name: &OsStr| {
        let name = name.to_string_lossy();
        name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
    };
    let output = Command::new(env!("CARGO"))
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !describes_package(name)))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")))
        // With the same packages and features as `cargo test --workspace`, nothing is built twice.
        .args(["build", "--quiet", "--workspace", "--bin=nfs4d"])
        .args(["--test=black_box", "--profile", profile])
        .args(cfg!(feature = "kerberos").then_some("--features=kerberos"))
        .args(cfg!(feature = "etcd").then_some("--features=etcd"))
        .arg("--target-dir")
        .arg(directory.parent().unwrap())
        .output()
        .map_err(|error| format!("cannot run cargo: {error}"))?;
    if output.status.success() {
        Ok(directory.into())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

/// Runs a command that prints little and must end by itself.
pub fn run_to_exit(command: &mut Command) -> Output {
    let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > TIMEOUT {
            child.kill().unwrap();
            panic!("{command:?} did not end: {:?}", child.wait_with_output());
        }
        std::thread::sleep(POLL);
    }
    child.wait_with_output().unwrap()
}

/// A child process that is killed on drop.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
