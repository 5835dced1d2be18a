//! Opening the socket.

use std::io;
use std::io::ErrorKind::{AddrInUse, AddrNotAvailable};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};

/// The range that the Linux client uses.
const PRIVILEGED_PORTS: std::ops::RangeInclusive<u16> = 665..=1023;

/// How to make a connection.
#[derive(Debug, Clone, Copy)]
pub struct ConnectOptions {
    /// The local address, such as 127.0.0.2 to pass for another machine.
    pub source: Option<IpAddr>,
    /// Connect from a port below 1024, as a `secure` export demands. Needs root.
    pub privileged_port: bool,
    /// End the connection when a call has waited this long and nothing at all has arrived.
    pub silence_timeout: Option<Duration>,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            source: None,
            privileged_port: false,
            silence_timeout: Some(Duration::from_secs(60)),
        }
    }
}

pub(crate) async fn dial(server: SocketAddr, options: ConnectOptions) -> io::Result<TcpStream> {
    let source = options.source.unwrap_or(match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    });
    if !options.privileged_port {
        return dial_from((source, 0).into(), server).await;
    }
    for port in PRIVILEGED_PORTS.rev() {
        match dial_from((source, port).into(), server).await {
            Err(error) if matches!(error.kind(), AddrInUse | AddrNotAvailable) => {}
            outcome => return outcome,
        }
    }
    let message = format!("no privileged port is free on {source}");
    Err(io::Error::new(AddrInUse, message))
}

async fn dial_from(source: SocketAddr, server: SocketAddr) -> io::Result<TcpStream> {
    let socket = match server {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if source.port() != 0 {
        // The few privileged ports would soon all be in TIME_WAIT.
        socket.set_reuseaddr(true)?;
    }
    if source.port() != 0 || !source.ip().is_unspecified() {
        socket.bind(source)?;
    }
    socket.connect(server).await
}
