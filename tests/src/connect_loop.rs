//! Checking that ports stay open.

use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(1);

/// A thread that connects to each address, again and again.
pub struct ConnectLoop(Sender<()>, JoinHandle<()>);

impl ConnectLoop {
    pub fn start(addresses: &[SocketAddr]) -> Self {
        let (addresses, (stop, stopped)) = (addresses.to_vec(), mpsc::channel());
        let connect = move || {
            loop {
                for address in &addresses {
                    TcpStream::connect(address)
                        .unwrap_or_else(|error| panic!("{address}: {error}"));
                }
                if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        Self(stop, thread::spawn(connect))
    }

    /// Fails if any attempt did.
    pub fn finish(self) {
        drop(self.0);
        self.1.join().expect("a connection was refused");
    }
}
