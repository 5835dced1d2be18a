//! The RPC layer with a program that has little but the NULL procedure.

use std::collections::HashSet;
use std::future::poll_fn;
use std::hash::Hash;
use std::net::SocketAddr;
use std::pin::pin;
use std::thread::{self, ThreadId};

use nfs4_wire::rpc::{CallHeader, Credential, OpaqueAuth, Rejection, ReplyHeader};
use nfs4_wire::{PROC_NULL, Reader};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;

use super::connection::batch::OPERATIONS_PER_YIELD;
use super::*;
use crate::runtime::workers::QueueFactory;

/// The procedure that returns only once another thread has entered it too.
const PROC_MEET: u32 = 1;
const PROC_PANIC: u32 = 2;

#[derive(Default)]
struct NullProgram {
    threads: Mutex<HashSet<ThreadId>>,
}

impl Program for NullProgram {
    const NUMBER: u32 = 7;
    type Header = ();

    fn decode(_: SocketAddr, call: &CallHeader, _: &mut Reader) -> Result<Option<()>, Rejection> {
        assert_ne!(call.procedure, PROC_PANIC, "on purpose");
        Ok((call.procedure == PROC_MEET).then_some(()))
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
    async fn run<'a>(&'a self, call: Call<'a>, (): &'a (), _: &'a mut Reader) -> Option<Reply> {
        self.threads.lock().insert(thread::current().id());
        let started = Instant::now();
        while self.threads.lock().len() < 2 {
            (started.elapsed() < Duration::from_secs(60)).then_some(())?;
            thread::sleep(Duration::from_millis(1));
        }
        Some(record_of(&ReplyHeader::success(call.header.xid), &()).into())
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
    let (connection, serving) = super::listener::accepted(
        id,
        socket,
        peer,
        Arc::new(rpc),
        Arc::new(NullProgram::default()),
    );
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

/// Sends the calls before the server first reads. Returns how many are answered before it closes.
async fn answers_to(procedures: impl Iterator<Item = u32>, then_shut_down: bool) -> usize {
    let (mut client, _, serving) = connect(1).await;
    let call = |procedure| CallHeader {
        procedure,
        ..null_call(1)
    };
    let calls = procedures.flat_map(|it| record_of(&call(it), &()).concat());
    client.write_all(&calls.collect::<Vec<_>>()).await.unwrap();
    if then_shut_down {
        client.shutdown().await.unwrap();
    }
    tokio::spawn(serving);
    let mut replies = Vec::new();
    let _ = client.read_to_end(&mut replies).await;
    replies.len() / record_of(&ReplyHeader::success(1), &()).concat().len()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backlog_runs_on_several_network_threads() {
    assert_eq!(answers_to([PROC_MEET; 64].into_iter(), true).await, 64);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_panic_in_a_backlog_closes_the_connection() {
    let procedures = [PROC_PANIC].into_iter().chain([PROC_NULL; 63]);
    let answers = tokio::time::timeout(Duration::from_secs(30), answers_to(procedures, false));
    assert!(answers.await.unwrap() < 64);
}
