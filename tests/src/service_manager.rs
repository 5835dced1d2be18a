//! A stand-in for systemd's notification socket.

use std::os::unix::net::UnixDatagram;

use tempfile::TempDir;

use crate::{Setup, TIMEOUT};

/// Receives the server's `sd_notify` messages.
pub struct ServiceManager {
    socket: UnixDatagram,
    home: TempDir,
}

impl ServiceManager {
    pub fn create() -> Self {
        let home = tempfile::tempdir().unwrap();
        let socket = UnixDatagram::bind(home.path().join("notify")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self { socket, home }
    }

    pub fn setup(&self, variables: &[&str]) -> Setup {
        let socket = format!("NOTIFY_SOCKET={}/notify", self.home.path().display());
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

    pub fn next(&self) -> String {
        let mut message = [0; 256];
        let length = self.socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into()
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
            sender.send_to(b"", self.home.path().join("notify")).is_ok()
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
