//! The server's HTTP port, for metrics and the health check.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::{Server, Setup, TIMEOUT};

pub fn with_metrics(setup: Setup) -> Setup {
    setup.flag("--metrics", "127.0.0.1:0")
}

pub fn metrics_address(log: &str) -> SocketAddr {
    let (_, rest) = log.rsplit_once("http://").unwrap();
    rest.split_once('/').unwrap().0.parse().unwrap()
}

/// Gives the status code and the body.
pub fn exchange(address: SocketAddr, request: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.into())
}

pub fn get(server: &Server, path: &str) -> (u16, String) {
    get_at(metrics_address(&server.log()), path)
}

pub fn get_at(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(
        address,
        &format!("GET {path} HTTP/1.1\r\nHost: nfs4d\r\n\r\n"),
    )
}
