//! Passing whole records from one socket to another.

use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use bytes::Bytes;

use crate::rpc::read_record;

/// Listens for clients of `server`. `rewrite` is shown each record and whether it is on its way to
/// the server, and gives the bytes to send on, with their marks.
pub fn start(
    server: SocketAddr,
    rewrite: impl Fn(Bytes, bool) -> Vec<u8> + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (address, rewrite) = (listener.local_addr().unwrap(), Arc::new(rewrite));
    thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let far = TcpStream::connect(server).unwrap();
            for (from, to, is_to_server) in [(&near, &far, true), (&far, &near, false)] {
                let (from, mut to, rewrite) = (
                    from.try_clone().unwrap(),
                    to.try_clone().unwrap(),
                    Arc::clone(&rewrite),
                );
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    while read_record(&from)
                        .is_some_and(|it| to.write_all(&rewrite(it, is_to_server)).is_ok())
                    {
                    }
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    address
}
