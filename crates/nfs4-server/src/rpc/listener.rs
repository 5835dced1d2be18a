//! Listening for connections.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use nfs4_export::{BackgroundTasks, Importance};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::Connection;
use crate::nfs4::service::Service;
use crate::runtime::log_limit::limited;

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

pub(crate) async fn accept_connections(
    listener: tokio::net::TcpListener,
    service: Arc<Service>,
    background: BackgroundTasks,
) {
    let task = background.add("listener", Importance::Essential);
    for id in 1.. {
        match listener.accept().await {
            Ok((socket, peer)) => {
                task.restartable_step(|| admit(id, socket, peer, &service));
                // Lets one that has made room close, before its descriptor is needed.
                if service.connections.count() >= service.limits.connections {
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

fn admit(id: u64, socket: tokio::net::TcpStream, peer: SocketAddr, service: &Arc<Service>) {
    let peer = nfs4_export::policy::Peer::from(peer).address;
    let limit = service.limits.connections;
    if !service.connections.make_room(peer, limit) {
        return;
    }
    // Those that have closed hold no descriptor, but their requests still hold memory.
    if service.accounts.connections_of(peer.ip()) >= limit {
        return limited!(
            warn,
            "refused {peer}: with its closed connections whose requests still wait, it is at the limit `connections`"
        );
    }
    let (_, serving) = Connection::accepted(id, socket, peer, Arc::clone(service));
    tokio::spawn(serving);
}
