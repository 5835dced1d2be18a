//! The server's end of the control socket.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Weak;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;

use crate::control::{Answer, Request, SocketPath, UNKNOWN_REQUEST};
use crate::endpoints::Instance;
use crate::endpoints::acceptor::{self, Protocol};

/// Each byte of a path takes up to four.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Answers [`Request::Upgrade`] on the caller's connection, unless it fails.
pub type StartUpgrade = Box<dyn Fn(&UnixStream) -> anyhow::Result<()> + Send + Sync>;

/// What only a server outside a failover group has.
#[derive(Default)]
pub struct Upgrades {
    pub start: Option<StartUpgrade>,
    /// The socket of the program that this one has replaced.
    pub inherited: Option<UnixListener>,
}

/// Dropping it unlinks the socket.
pub struct ControlSocket {
    path: SocketPath,
    listener: UnixListener,
}

impl ControlSocket {
    pub fn open_or_warn(
        state_dir: &Path,
        name: &'static str,
        instance: Weak<impl Instance>,
        upgrades: Upgrades,
    ) -> Option<Self> {
        let opened = Self::open(state_dir, name, instance, upgrades).inspect_err(|error| {
            let state_dir = state_dir.display();
            tracing::warn!(
                "cannot make a socket in {state_dir}, so `nfs4d status` and the like will fail: {error}"
            );
        });
        opened.ok()
    }

    fn open(
        state_dir: &Path,
        name: &'static str,
        instance: Weak<impl Instance>,
        upgrades: Upgrades,
    ) -> io::Result<Self> {
        let path = SocketPath::new(state_dir, name)?;
        let listener = upgrades.inherited.map_or_else(|| bind(&path.get()), Ok)?;
        let socket = Self { path, listener };
        fs::set_permissions(socket.path.get(), Permissions::from_mode(0o600))?;
        let control = Control {
            listener: socket.listener.try_clone()?,
            instance,
            start_upgrade: upgrades.start,
        };
        acceptor::start("control", control)?;
        Ok(socket)
    }

    pub fn listener(&self) -> &UnixListener {
        &self.listener
    }
}

/// The state directory is locked, so a socket that is there already is a dead server's.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    UnixListener::bind(path)
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.get());
    }
}

/// Writes a line made by [`control::success`](crate::control::success), or an error.
pub fn send(mut caller: &UnixStream, answer: anyhow::Result<String>) -> io::Result<()> {
    let answer = match answer {
        Ok(answer) => answer,
        Err(error) => serde_json::to_string(&Answer::<()>::Err(format!("{error:#}")))?,
    };
    caller.set_write_timeout(Some(WRITE_TIMEOUT))?;
    caller.write_all((answer + "\n").as_bytes())
}

struct Control<I> {
    listener: UnixListener,
    instance: Weak<I>,
    start_upgrade: Option<StartUpgrade>,
}

impl<I: Instance> Protocol for Control<I> {
    type Stream = UnixStream;

    fn listener(&self) -> impl AsFd {
        &self.listener
    }

    fn accept(&self) -> io::Result<(UnixStream, IpAddr)> {
        Ok((self.listener.accept()?.0, Ipv4Addr::LOCALHOST.into()))
    }

    fn is_complete(request: &[u8]) -> bool {
        request.len() >= MAX_REQUEST_BYTES || request.contains(&b'\n')
    }

    fn answer(&self, stream: UnixStream, request: &[u8]) -> io::Result<()> {
        let answer = self.check_and_answer(&stream, request).transpose();
        answer.map_or(Ok(()), |answer| send(&stream, answer))
    }
}

impl<I: Instance> Control<I> {
    /// Gives `None` if the request has been answered.
    fn check_and_answer(
        &self,
        stream: &UnixStream,
        request: &[u8],
    ) -> anyhow::Result<Option<String>> {
        // The socket's mode is not enough: it is set only after `bind`, and can be changed.
        let peer = Uid::from_raw(getsockopt(stream, PeerCredentials)?.uid());
        ensure!(
            peer.is_root() || peer == Uid::effective(),
            "only root and the server's own user may ask"
        );
        let request = serde_json::from_slice(request)
            .with_context(|| format!("{UNKNOWN_REQUEST}; it may be an older nfs4d"))?;
        let instance = self.instance.upgrade().context("the server is stopping")?;
        match (request, &self.start_upgrade) {
            (Request::Upgrade, Some(start)) => start(stream).map(|()| None),
            (request, _) => instance.answer(request).map(Some),
        }
    }
}
