//! Where the state directory is when `--state-dir` doesn't say.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
use nix::unistd::Uid;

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
