//! NFS-Ganesha, the peer that nfs4d is compared with.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};

use super::{Process, RunningServer};
use crate::scratch::Scratch;

const PROGRAM: &str = "ganesha.nfsd";
const START_LIMIT: Duration = Duration::from_secs(30);

/// An empty /run keeps Ganesha from the machine's D-Bus, and from the socket of its rpcbind, where
/// Ganesha would cancel the registrations of a real NFS server.
const WITH_EMPTY_RUN: &str = r#"mount -t tmpfs tmpfs /run && exec "$@""#;

/// Starts the installed `ganesha.nfsd`, with the scratch export as its root.
pub fn start(scratch: &Scratch) -> Result<RunningServer> {
    ensure!(nix::unistd::geteuid().is_root(), "NFS-Ganesha needs root");
    let search_path = env::var_os("PATH").unwrap_or_default();
    let is_installed = env::split_paths(&search_path).any(|dir| dir.join(PROGRAM).is_file());
    ensure!(
        is_installed,
        "{PROGRAM} is not installed (on Debian it comes with nfs-ganesha-vfs)"
    );

    // Ganesha cannot choose a port and report it.
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let state = scratch.state();
    let (config, log) = (state.join("ganesha.conf"), state.join("ganesha.log"));
    let text = include_str!("ganesha.conf")
        .replace("@PORT@", &address.port().to_string())
        .replace("@STATE@", quotable(&state)?)
        .replace("@EXPORT@", quotable(&scratch.export())?);
    fs::write(&config, text)?;
    let child = Command::new("unshare")
        .args(["--mount", "sh", "-c", WITH_EMPTY_RUN, "sh"])
        .args([PROGRAM, "-F", "-f"])
        .arg(config)
        .arg("-L")
        .arg(&log)
        .arg("-p")
        .arg(state.join("ganesha.pid"))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .spawn();
    let mut process = Process(child.context("cannot run unshare")?);

    let started = Instant::now();
    loop {
        let logged = fs::read_to_string(&log).unwrap_or_default();
        if logged.contains("NFS SERVER INITIALIZED") && TcpStream::connect(address).is_ok() {
            return Ok(RunningServer { address, process });
        }
        if process.0.try_wait()?.is_some() || started.elapsed() > START_LIMIT {
            let last = logged.lines().last().unwrap_or("it logged nothing");
            bail!("NFS-Ganesha did not start: {last}");
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn quotable(path: &Path) -> Result<&str> {
    let is_plain = |text: &&str| !text.contains(['"', '\\', '\n']);
    let text = path.to_str().filter(is_plain);
    text.with_context(|| format!("NFS-Ganesha's configuration cannot name {}", path.display()))
}
