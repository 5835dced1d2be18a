//! Serving the control socket or the HTTP port, one request to a connection.
//!
//! One thread reads all the requests, so a connection that sends nothing costs no thread.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use nfs4_server::limited;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use crate::process::threads;

const MAX_UNFINISHED: usize = 64;
const MAX_THREADS: usize = 64;
/// An address may have this many threads for each that is free: 56 if it is alone.
const THREADS_PER_FREE: usize = 7;
/// For a whole request to arrive.
const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Leaves all later connections queued, for the program that replaces this one.
pub fn stop_accepting() {
    IS_PAUSED.store(true, SeqCst);
}

/// A listening socket and its request format.
pub trait Protocol: Send + Sync + 'static {
    type Stream: AsFd + Send;

    fn listener(&self) -> impl AsFd;

    fn accept(&self) -> io::Result<(Self::Stream, IpAddr)>;

    /// Whether to stop reading. It must be true for a request that is too long.
    fn is_complete(request: &[u8]) -> bool;

    fn answer(&self, stream: Self::Stream, request: &[u8]) -> io::Result<()>;
}

/// Serves for as long as the process lasts.
pub fn start(name: &'static str, protocol: impl Protocol) -> io::Result<()> {
    rustix::io::ioctl_fionbio(protocol.listener(), true)?;
    let mut acceptor = Acceptor {
        name,
        protocol: Arc::new(protocol),
        unfinished: Vec::new(),
        answering: Vec::new(),
    };
    threads::start_task(name, move |task| {
        loop {
            acceptor.wait();
            task.restartable_step(|| {
                acceptor.accept();
                acceptor.receive();
            });
        }
    })
}

struct Acceptor<P: Protocol> {
    name: &'static str,
    protocol: Arc<P>,
    /// The oldest first.
    unfinished: Vec<Connection<P::Stream>>,
    /// A thread holds the other reference to its peer's address until it ends.
    answering: Vec<Arc<IpAddr>>,
}

struct Connection<S> {
    stream: S,
    peer: IpAddr,
    accepted: Instant,
    request: Vec<u8>,
}

impl<P: Protocol> Acceptor<P> {
    fn wait(&self) {
        let listener = self.protocol.listener();
        let streams = self.unfinished.iter().map(|it| it.stream.as_fd());
        let accepting = (!IS_PAUSED.load(SeqCst)).then(|| listener.as_fd());
        let mut sockets: Vec<_> = (streams.chain(accepting))
            .map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN))
            .collect();
        let oldest = self.unfinished.first();
        let left = oldest.map(|it| TIMEOUT.saturating_sub(it.accepted.elapsed()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        // An error only causes a spurious wake-up.
        let _ = poll(&mut sockets, left.as_ref());
    }

    fn accept(&mut self) {
        if IS_PAUSED.load(SeqCst) {
            return;
        }
        let (stream, peer) = match self.protocol.accept() {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            Err(_) => return thread::sleep(PAUSE_AFTER_ERROR),
        };
        if self.unfinished.len() >= MAX_UNFINISHED {
            self.close_oldest_of_busiest_peer();
        }
        self.unfinished.push(Connection {
            stream,
            peer: peer.to_canonical(),
            accepted: Instant::now(),
            request: Vec::new(),
        });
    }

    fn close_oldest_of_busiest_peer(&mut self) {
        let all = &self.unfinished;
        let held = |&index: &usize| all.iter().filter(|it| it.peer == all[index].peer).count();
        // `max_by_key` returns the last of equal keys, which after `rev` is the oldest.
        if let Some(index) = (0..all.len()).rev().max_by_key(held) {
            let (name, peer) = (self.name, self.unfinished.remove(index).peer);
            limited!(
                warn,
                "closed an idle {name} connection from {peer}, which holds the most"
            );
        }
    }

    fn receive(&mut self) {
        let mut buffer = [0; 8 << 10];
        for mut connection in std::mem::take(&mut self.unfinished) {
            let is_complete = match recv(&connection.stream, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((0, _)) if connection.request.is_empty() => continue,
                Ok((count, _)) => {
                    connection.request.extend(&buffer[..count]);
                    count == 0 || P::is_complete(&connection.request)
                }
                Err(Errno::AGAIN | Errno::INTR) => false,
                Err(_) => continue,
            };
            if is_complete {
                self.answer(connection);
            } else if connection.accepted.elapsed() < TIMEOUT {
                self.unfinished.push(connection);
            }
        }
    }

    /// Any failure closes the connection, so the peer does not wait.
    fn answer(&mut self, connection: Connection<P::Stream>) {
        let (name, peer) = (self.name, Arc::new(connection.peer));
        self.answering.retain(|it| Arc::strong_count(it) > 1);
        let held = self.answering.iter().filter(|&it| *it == peer).count();
        if held >= THREADS_PER_FREE * (MAX_THREADS - self.answering.len()) {
            return limited!(
                warn,
                "refused a {name} request from {peer}, which has {held} that are not answered yet"
            );
        }
        self.answering.push(Arc::clone(&peer));
        let protocol = Arc::clone(&self.protocol);
        threads::start_or_run(name, move || {
            let _peer = peer;
            let _ = protocol.answer(connection.stream, &connection.request);
        });
    }
}
