//! Where the state directory is.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::Context;
use nix::unistd::Uid;

pub fn resolve(given: Option<&Path>, port: u16) -> anyhow::Result<PathBuf> {
    Ok(path::absolute(match given {
        Some(given) => given.into(),
        None => default_for(port)?,
    })?)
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
