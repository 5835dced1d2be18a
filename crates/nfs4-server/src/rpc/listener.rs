//! Listening for connections.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use nfs4_export::policy::Peer;
use nfs4_export::{BackgroundTasks, Importance};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::connection::batch::Dispatcher;
use super::dispatch::Endpoint;
use super::{Connection, Program, RpcServer};
use crate::runtime::limited;
use crate::runtime::workers::WorkerQuotas;

/// Every client comes back at once after a restart. The kernel caps this at `somaxconn`.
const BACKLOG: i32 = 16384;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Opens a listening socket. `[::]` takes IPv4 connections too.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

pub(crate) async fn accept_connections<P: Program>(
    listeners: Vec<tokio::net::TcpListener>,
    rpc: Arc<RpcServer>,
    program: Arc<P>,
    background: BackgroundTasks,
) {
    let task = background.add("listener", Importance::Essential);
    let mut turns = listeners.iter().cycle();
    for id in 1.. {
        // They take turns, so that a flood on one does not starve the others.
        let accepting = poll_fn(|context| {
            let round = turns.by_ref().take(listeners.len());
            let mut outcomes = round.map(|listener| listener.poll_accept(context));
            outcomes.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        match accepting.await {
            Ok((socket, peer)) => {
                task.restartable_step(|| {
                    let peer = Peer::from(peer).address;
                    if make_room(&rpc, peer) {
                        let (rpc, program) = (Arc::clone(&rpc), Arc::clone(&program));
                        tokio::spawn(accepted(id, socket, peer, rpc, program).1);
                    }
                });
                // Lets the evicted connection close before its descriptor is needed.
                if rpc.connections.count() >= rpc.limits.connections {
                    tokio::task::yield_now().await;
                }
            }
            Err(error) => {
                limited!(warn, "cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

/// Returns false if `peer` is refused.
fn make_room(rpc: &RpcServer, peer: SocketAddr) -> bool {
    let limit = rpc.limits.connections;
    if !rpc.connections.make_room(peer, limit) {
        return false;
    }
    // Closed connections hold no descriptor, but their requests still hold memory.
    let has_room = rpc.accounts.connections_of(peer.ip()) < limit;
    if !has_room {
        limited!(
            warn,
            "refused {peer}: with its closed connections whose requests still wait, it is at the limit `connections`"
        );
    }
    has_room
}

/// Returns the connection, and the future that serves it until it closes. `peer` is canonical.
pub(super) fn accepted<P: Program>(
    id: u64,
    socket: tokio::net::TcpStream,
    peer: SocketAddr,
    rpc: Arc<RpcServer>,
    program: Arc<P>,
) -> (Arc<Connection>, impl Future<Output = ()>) {
    let (receiver, sender) = socket.into_split();
    let (sender, account) = (Arc::new(sender), rpc.accounts.account(peer.ip()));
    let connection = Connection::new(id, peer, Arc::clone(&sender), &rpc.limits, account);
    let connection = Arc::new(connection);
    rpc.connections.insert(&connection);
    let endpoint = Arc::new(Endpoint {
        connection: Arc::clone(&connection),
        quotas: WorkerQuotas::new(Arc::clone(&rpc.workers), Some(peer.ip())),
        rpc,
        program,
    });
    let open = OpenConnection { endpoint, sender };
    (connection, open.serve(receiver))
}

/// Closes a connection when it is dropped, so also after a panic and when the server stops.
struct OpenConnection<P: Program> {
    endpoint: Arc<Endpoint<P>>,
    sender: Arc<OwnedWriteHalf>,
}

impl<P: Program> OpenConnection<P> {
    async fn serve(self, receiver: OwnedReadHalf) {
        let (endpoint, sender) = (&self.endpoint, (*self.sender).as_ref());
        let (connection, rpc) = (&endpoint.connection, &endpoint.rpc);
        connection
            .serve(receiver, sender, &rpc.limits, rpc.lease, endpoint)
            .await;
    }
}

impl<P: Program> Drop for OpenConnection<P> {
    fn drop(&mut self) {
        let connection = &self.endpoint.connection;
        connection.pending_calls().close();
        connection.shut_down((*self.sender).as_ref());
        // A runner that ends later sees that the connection is closed, and reports it again.
        self.endpoint.report_closed();
        self.endpoint.rpc.connections.remove(connection);
    }
}
