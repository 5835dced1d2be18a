//! What the server prints once it is serving.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use nfs4_export::policy::ExportSpec;

use super::write_advice;
use crate::arguments::Serve;
use crate::config::{NFS_PORT, addresses};
use crate::process::{log, threads};

/// Lets the warnings from the start appear first, unless the log is stuck.
const LOG_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Banner(String);

impl Banner {
    /// The mount commands are for the first address.
    pub fn new(
        arguments: &Serve,
        source: &Path,
        exports: &[ExportSpec],
        addresses: &[SocketAddr],
    ) -> Self {
        let remote = format!("{}:{}", host(addresses[0]), mount_path(exports));
        let (linux_options, macos_options) = match addresses[0].port() {
            NFS_PORT => Default::default(),
            port => (format!("-o port={port} "), format!(",port={port}")),
        };
        Self(format!(
            "Serving {} on {}\n\
             Mount it on Linux:  sudo mount -t nfs4 {linux_options}{remote} /mnt\n\
             Mount it on macOS:  mkdir -p ~/nfs && \
             sudo mount -t nfs -o vers=4,resvport{macos_options} {remote} ~/nfs\n{}",
            source.display(),
            addresses::list(addresses),
            write_advice::for_directory(arguments, exports)
        ))
    }

    /// Prints on a thread, so that a closed or unread standard output cannot stop the server.
    pub fn print(self) {
        threads::start_or_run("banner", move || {
            log::wait_until_written(LOG_TIMEOUT);
            let _ = io::stdout().write_all(self.0.as_bytes());
        });
    }
}

/// What follows `server:` in a mount command.
fn mount_path(exports: &[ExportSpec]) -> String {
    let mut rules = exports.iter().flat_map(|export| &export.rules);
    let has_root = rules.any(|rule| rule.options.is_root);
    let first = exports
        .iter()
        .filter(|export| !has_root && export.path.is_dir())
        .find_map(|export| export.path.to_str());
    let is_plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    let is_safe_in_a_shell = |path: &&str| path.chars().all(is_plain);
    first.filter(is_safe_in_a_shell).unwrap_or("/").into()
}

/// How clients name this server.
fn host(address: SocketAddr) -> String {
    match address {
        _ if address.ip().is_unspecified() => nix::unistd::gethostname()
            .map_or_else(|_| "SERVER".into(), |name| name.to_string_lossy().into()),
        SocketAddr::V4(address) => address.ip().to_string(),
        SocketAddr::V6(address) => format!("[{}]", address.ip()),
    }
}
