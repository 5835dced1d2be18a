//! What the server prints once it is serving.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;

use crate::serve::NFS_PORT;

pub fn print(dir: &Path, address: SocketAddr) {
    // A closed standard output is no reason to stop serving.
    let _ = io::stdout().write_all(text(dir, address, &host(address)).as_bytes());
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

fn text(dir: &Path, address: SocketAddr, host: &str) -> String {
    let (linux_options, macos_options) = match address.port() {
        NFS_PORT => Default::default(),
        port => (format!("-o port={port} "), format!(",port={port}")),
    };
    format!(
        "Serving {} on {address}\n\
         Mount it on Linux:  sudo mount -t nfs4 {linux_options}{host}:/ /mnt\n\
         Mount it on macOS:  mkdir -p ~/nfs && \
         sudo mount -t nfs -o vers=4,resvport{macos_options} {host}:/ ~/nfs\n",
        dir.display()
    )
}
