//! The RPC layer with a program that has only the NULL procedure.

use std::future::poll_fn;
use std::hash::Hash;
use std::net::SocketAddr;
use std::pin::pin;

use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth, Rejection};
use nfs4_wire::{PROC_NULL, Reader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use super::connection::reader::OPERATIONS_PER_YIELD;
use super::*;
use crate::runtime::workers::QueueFactory;

struct NullProgram;

impl Program for NullProgram {
    const NUMBER: u32 = 7;
    type Header = ();

    fn decode(_: SocketAddr, _: &CallHeader, _: &mut Reader) -> Result<Option<()>, Rejection> {
        Ok(None)
    }
    fn operation_count((): &()) -> u32 {
        0
    }
    fn must_run_once((): &(), _: &Reader) -> bool {
        false
    }
    fn identity((): &()) -> impl Hash {}
    fn may_cache(_: Reader) -> bool {
        false
    }
    async fn run<'a>(&'a self, _: Call<'a>, (): (), _: Reader) -> Option<Reply> {
        None
    }
    async fn may_admit(&self, _: SocketAddr) -> bool {
        true
    }
    fn connection_closed(&self, _: u64) {}
}

pub(super) fn null_call(xid: u32) -> CallHeader {
    CallHeader {
        xid,
        program: NullProgram::NUMBER,
        version: 1,
        procedure: PROC_NULL,
        credential: Credential::None,
        verifier: OpaqueAuth::NONE,
    }
}

/// Returns the client's end, the server's end, and the future that serves the latter.
pub(crate) async fn connect(id: u64) -> (TcpStream, Arc<Connection>, impl Future<Output = ()>) {
    let threads = Threads::start().unwrap();
    let workers = Workers::new(&threads, Handle::current(), 1, QueueFactory::default());
    let (security, limits) = (Security::new(None, 1), ServerLimits::default());
    let lease = Duration::from_secs(90);
    let rpc = RpcServer::new(Arc::new(workers), &threads, security, limits, lease);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await;
    let (socket, peer) = listener.accept().await.unwrap();
    let (connection, serving) =
        super::listener::accepted(id, socket, peer, Arc::new(rpc), Arc::new(NullProgram));
    (client.unwrap(), connection, serving)
}

#[tokio::test]
async fn a_flood_of_cheap_requests_lets_other_connections_run() {
    const CALLS: usize = 8192;
    let (mut client, _, serving) = connect(1).await;
    let flood = record_of(&null_call(1), &()).concat().repeat(CALLS);
    tokio::spawn(async move {
        client.write_all(&flood).await?;
        client.shutdown().await?;
        client.read_to_end(&mut Vec::new()).await
    });
    let mut serving = pin!(serving);
    let mut polls = 0;
    poll_fn(|context| {
        polls += 1;
        serving.as_mut().poll(context)
    })
    .await;
    assert!(polls >= CALLS / OPERATIONS_PER_YIELD as usize, "{polls}");
}
