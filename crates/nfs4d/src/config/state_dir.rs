//! Where the state directory is.

use std::env;
use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail};
use nix::unistd::Uid;

pub fn resolve(given: Option<&Path>, port: u16) -> anyhow::Result<PathBuf> {
    Ok(path::absolute(match given {
        Some(given) => given.into(),
        None => default_for(port)?,
    })?)
}

/// The default is that of the first address's port.
pub fn for_server(given: Option<&Path>, addresses: &[SocketAddr]) -> anyhow::Result<PathBuf> {
    let path = resolve(given, addresses[0].port())?;
    if given.is_none() && !path.exists() {
        // After a mere change of order, a new directory would make every handle stale.
        for address in &addresses[1..] {
            let other = default_for(address.port())?;
            if other.exists() {
                bail!(
                    "the state is in {}, so list {address} first, or give --state-dir",
                    other.display()
                );
            }
        }
    }
    Ok(path)
}

pub fn default_for(port: u16) -> anyhow::Result<PathBuf> {
    let base = if Uid::effective().is_root() {
        PathBuf::from("/var/lib")
    } else {
        env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .context("there is no home directory to keep state in; give --state-dir")?
    };
    Ok(base.join("nfs4d").join(port.to_string()))
}
