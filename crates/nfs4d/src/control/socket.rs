//! The server's end.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Weak;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;
use serde::Serialize;

use super::{Answer, Request, ShortPath};
use crate::running::Running;
use crate::threads;

const LONGEST_REQUEST: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// Dropping it removes its name.
pub struct Socket(ShortPath);

impl Socket {
    /// The server has locked `state_dir`, so a socket that is there already is a dead server's.
    pub fn open(state_dir: &Path, running: Weak<Running>) -> io::Result<Self> {
        let socket = Self(ShortPath::in_directory(state_dir)?);
        let path = socket.0.get();
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        threads::serve_each(
            "control",
            move || Ok(listener.accept()?.0),
            move |stream| serve(&stream, &running),
        )?;
        Ok(socket)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0.get());
    }
}

fn serve(mut stream: &UnixStream, running: &Weak<Running>) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut request = String::new();
    BufReader::new(stream.take(LONGEST_REQUEST)).read_line(&mut request)?;
    let answer = match answer(stream, &request, running) {
        Ok(answer) => answer,
        Err(error) => serde_json::to_string(&Answer::<()>::Err(format!("{error:#}")))?,
    };
    stream.write_all((answer + "\n").as_bytes())
}

fn answer(stream: &UnixStream, request: &str, running: &Weak<Running>) -> anyhow::Result<String> {
    // The socket's mode is set only after it exists, and can be changed.
    let peer = Uid::from_raw(getsockopt(stream, PeerCredentials)?.uid());
    ensure!(
        peer.is_root() || peer == Uid::effective(),
        "only root and the server's own user may ask"
    );
    let request = serde_json::from_str(request)
        .context("the server does not know this request; it may be an older nfs4d")?;
    let running = running.upgrade().context("the server is stopping")?;
    let admin = &running.admin;
    match request {
        Request::Status => success(admin.summary()),
        Request::Clients => success(admin.clients()),
        Request::Opens => success(admin.opens()),
        Request::Locks => success(admin.locks()),
        Request::Sample(period) => success(admin.sample(period)),
        Request::Evict(client) => success(admin.evict(&client)?),
        Request::Reload => success(running.reload()?),
    }
}

fn success(report: impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string(&Answer::Ok(report))?)
}
