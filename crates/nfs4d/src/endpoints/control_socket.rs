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

use crate::control::{Answer, SocketPath};
use crate::endpoints::Instance;
use crate::endpoints::acceptor::{self, Protocol};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it unlinks the socket.
pub struct ControlSocket(SocketPath);

impl ControlSocket {
    pub fn open_or_warn(
        state_dir: &Path,
        name: &'static str,
        instance: Weak<impl Instance>,
    ) -> Option<Self> {
        let opened = Self::open(state_dir, name, instance).inspect_err(|error| {
            let state_dir = state_dir.display();
            tracing::warn!(
                "cannot make a socket in {state_dir}, so `nfs4d status` and the like will fail: {error}"
            );
        });
        opened.ok()
    }

    /// `state_dir` is locked, so a socket that is there already is a dead server's.
    fn open(
        state_dir: &Path,
        name: &'static str,
        instance: Weak<impl Instance>,
    ) -> io::Result<Self> {
        let socket = Self(SocketPath::new(state_dir, name)?);
        let path = socket.0.get();
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        acceptor::start("control", Control { listener, instance })?;
        Ok(socket)
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0.get());
    }
}

struct Control<I> {
    listener: UnixListener,
    instance: Weak<I>,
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

    fn answer(&self, mut stream: UnixStream, request: &[u8]) -> io::Result<()> {
        let answer = match self.check_and_answer(&stream, request) {
            Ok(answer) => answer,
            Err(error) => serde_json::to_string(&Answer::<()>::Err(format!("{error:#}")))?,
        };
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        stream.write_all((answer + "\n").as_bytes())
    }
}

impl<I: Instance> Control<I> {
    fn check_and_answer(&self, stream: &UnixStream, request: &[u8]) -> anyhow::Result<String> {
        // The socket's mode is not enough: it is set only after `bind`, and can be changed.
        let peer = Uid::from_raw(getsockopt(stream, PeerCredentials)?.uid());
        ensure!(
            peer.is_root() || peer == Uid::effective(),
            "only root and the server's own user may ask"
        );
        let request = serde_json::from_slice(request)
            .context("the server does not know this request; it may be an older nfs4d")?;
        let instance = self.instance.upgrade().context("the server is stopping")?;
        instance.answer(request)
    }
}
