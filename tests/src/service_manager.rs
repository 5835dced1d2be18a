//! A stand-in for systemd's notification socket and descriptor store.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tempfile::TempDir;

use crate::{PassedSocket, Setup, TIMEOUT};

/// Receives the server's `sd_notify` messages.
pub struct ServiceManager {
    socket: UnixDatagram,
    /// The value of `NOTIFY_SOCKET`.
    name: String,
    _home: TempDir,
    store: Mutex<Vec<PassedSocket>>,
}

impl ServiceManager {
    pub fn create() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self::at(format!("{}/notify", home.path().display()), home)
    }

    /// With a socket in the abstract namespace.
    pub fn create_abstract() -> Self {
        let home = tempfile::tempdir().unwrap();
        Self::at(format!("@{}", home.path().display()), home)
    }

    fn at(name: String, home: TempDir) -> Self {
        let address = match name.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let store = Mutex::default();
        Self {
            socket,
            name,
            _home: home,
            store,
        }
    }

    pub fn setup(&self, variables: &[&str]) -> Setup {
        let socket = format!("NOTIFY_SOCKET={}", self.name);
        // `exec` keeps the shell's process ID.
        let script = r#"WATCHDOG_PID=$$ exec env "$@""#;
        let wrapper = ["sh", "-c", script, "sh", &socket].into_iter();
        Setup {
            wrapper: wrapper
                .chain(variables.iter().copied())
                .map(String::from)
                .collect(),
            ..Setup::privileged()
        }
    }

    /// The next message that is not for the descriptor store.
    pub fn next(&self) -> String {
        loop {
            let (mut message, mut space) = ([0; 256], [MaybeUninit::uninit(); 64]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let (buffer, flags) = (IoSliceMut::new(&mut message), RecvFlags::CMSG_CLOEXEC);
            let received = recvmsg(&self.socket, &mut [buffer], &mut control, flags).unwrap();
            let message = String::from_utf8_lossy(&message[..received.bytes]).into_owned();
            let Some((action, name)) = message.trim_end().split_once("=1\nFDNAME=") else {
                return message;
            };
            let mut store = self.store.lock();
            match (action, control.drain().next()) {
                ("FDSTORE", Some(RecvAncillaryMessage::ScmRights(sockets))) => {
                    store.extend(sockets.map(|it| (name.into(), Arc::new(it))));
                }
                ("FDSTOREREMOVE", None) => store.retain(|it| it.0 != name),
                _ => panic!("{message}"),
            }
        }
    }

    /// What the messages that [`next`](Self::next) has passed over left in the store.
    pub fn stored(&self) -> Vec<PassedSocket> {
        self.store.lock().clone()
    }

    /// Fails if anything is sent for half a second.
    pub fn expect_silence(&self) {
        std::thread::sleep(std::time::Duration::from_millis(500));
        self.socket.set_nonblocking(true).unwrap();
        assert!(self.socket.recv(&mut []).is_err());
        self.socket.set_nonblocking(false).unwrap();
    }

    /// Fills the socket's queue, and returns how many messages that took.
    pub fn fill(&self) -> usize {
        // A sender can run out of room before the receiver does.
        let send = |_: &usize| {
            let sender = UnixDatagram::unbound().unwrap();
            sender.set_nonblocking(true).unwrap();
            sender.send_to(b"", &self.name).is_ok()
        };
        (0..).take_while(send).count()
    }

    /// Discards the messages that have arrived so far.
    pub fn discard_messages(&self) {
        self.socket.set_nonblocking(true).unwrap();
        while self.socket.recv(&mut []).is_ok() {}
        self.socket.set_nonblocking(false).unwrap();
    }
}
