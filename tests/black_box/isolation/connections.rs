//! Fair shares of connections, buffers and the network threads.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nfs4_client::{Client, ClientOptions, ConnectOptions, Connection, Open, Result, op};
use nfs4_export::Call;
use nfs4_server::{Entering, StateGate};
use nfs4_tests::http::{get, metrics_address, with_metrics};
use nfs4_tests::rpc::compound_record;
use nfs4_tests::{Fixture, Setup, StatefulClient, ask, eventually, in_time};
use nfs4_wire::rpc::Credential;
use nfs4_wire::{CompoundArgs, CreateKind, Op, StateId};
use parking_lot::Mutex;

use crate::in_process::{CallBlocker, InProcessServer};

/// From 127.0.0.`host`, once the server has answered on it.
async fn connect(server: SocketAddr, host: u8) -> Result<Connection> {
    let options = ConnectOptions {
        source: Some([127, 0, 0, host].into()),
        ..ConnectOptions::default()
    };
    let connection = Connection::connect_with(server, options).await?;
    connection.null().await?;
    Ok(connection)
}

async fn connect_until_refused(server: SocketAddr, host: u8) -> Vec<Connection> {
    let mut held = Vec::new();
    while let Ok(connection) = connect(server, host).await {
        held.push(connection);
    }
    held
}

#[tokio::test]
async fn an_address_that_holds_all_connections_loses_its_idlest_to_others() -> Result<()> {
    let server = Setup::with_limit("connections=12").start();
    let first = connect_until_refused(server.address(), 2).await;
    assert_eq!(first.len(), 12);
    server.wait_for_log("`connections`, and 127.0.0.2 holds the most (12)");
    // The server's clock is coarse.
    tokio::time::sleep(Duration::from_millis(50)).await;
    first[0].null().await?;

    let second = connect_until_refused(server.address(), 3).await;
    assert_eq!(second.len(), 6);
    let third = connect_until_refused(server.address(), 4).await;
    assert_eq!(third.len(), 4);
    first[0].null().await?;
    in_time("the close", first[1].closed()).await;
    assert!(connect(server.address(), 2).await.is_err());
    Ok(())
}

#[tokio::test]
async fn connections_whose_requests_hang_make_room_too() -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start_with(blocker.clone(), |config| {
        config.limits.set("connections=2").unwrap();
    });
    let mut held = Vec::new();
    for connection in connect_until_refused(server.address(), 2).await {
        let blocked = blocker.block_next(|call| matches!(call, Call::Create { .. }));
        let create = op::create("made", CreateKind::Directory, op::mode(0o755));
        let request = CompoundArgs::new(0, vec![Op::PutRootFh, create]);
        let root = Credential::sys(0, 0);
        let reply = connection.send_compound(connection.next_xid(), &root, &request);
        held.push((blocked.await, reply, connection));
    }
    connect(server.address(), 3).await?.close().await;
    let admin = server.admin();
    eventually("room", async || Ok(admin.summary().connections == 1)).await?;
    // The closed connection still counts against its address, whose memory would otherwise have no
    // bound.
    assert!(connect(server.address(), 2).await.is_err());
    Ok(())
}

#[tokio::test]
async fn callback_connections_leave_descriptors_for_the_rest() -> Result<()> {
    const CLIENTS: usize = 44;
    let wrapper = ["sh", "-c", r#"ulimit -n 1024 && exec "$@""#, "sh"];
    let setup = Setup {
        wrapper: wrapper.map(String::from).into(),
        ..Setup::privileged()
    };
    let server = setup.start();
    server.write_file("file", "");
    let sockets = || {
        let open = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        let targets = open.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        (targets.filter(|it| it.to_string_lossy().starts_with("socket:"))).count()
    };
    let (before, mut clients) = (sockets(), Vec::new());
    for _ in 0..CLIENTS {
        let options = ClientOptions::minor(0).with_callbacks();
        let mut stateful =
            StatefulClient::new(Client::connect(server.address(), options).await?).await?;
        stateful.obtain_delegation("file", Open::read()).await?;
        clients.push(stateful);
    }
    assert!(sockets() < before + 2 * CLIENTS - 4);
    // The first client has lost its callback connection, and gets a new one.
    server.chmod("file", 0o600);
    clients[0].recall().await;
    Ok(())
}

#[tokio::test]
async fn the_address_that_fills_the_buffers_is_named() -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("buffer-mib=4"), 1).await?;
    fs::write(fixture.server.path("file"), vec![1; 1 << 20]).unwrap();
    let read = op::read(StateId::ANONYMOUS, 0, 1 << 20);
    let mut unread = TcpStream::connect(fixture.server.address()).unwrap();
    let reads = compound_record(vec![op::put_fh(&fixture.file), read]).repeat(200);
    unread.write_all(&reads).unwrap();
    (fixture.server).wait_for_log("`buffer-mib`, and 127.0.0.1 holds the most");
    let other = fixture.server.client_at(2).await;
    let read = other.read(&fixture.file, StateId::ANONYMOUS, 0, 1 << 20);
    read.await.map(drop)
}

#[test]
fn idle_connections_lock_out_neither_the_health_check_nor_commands() {
    let server = with_metrics(Setup::default().flag("--health-timeout", "60")).start();
    let http = metrics_address(&server.log());
    let control = server.setup.state_dir.join("control");
    let connect = |_| {
        let http = TcpStream::connect(http).unwrap();
        (http, UnixStream::connect(&control).unwrap())
    };
    let _idle: Vec<_> = (0..100).map(connect).collect();
    assert_eq!(get(&server, "/healthz").0, 200);
    assert_eq!(ask(&server, &["status"]).0, 0);
}

/// Notes the thread that runs each operation that changes state.
#[derive(Default)]
struct ThreadNames(Mutex<Vec<String>>);

impl StateGate for ThreadNames {
    fn enter(&self) -> Entering<'_> {
        let name = std::thread::current().name().unwrap().into();
        self.0.lock().push(name);
        Box::pin(async { Box::new(()) as _ })
    }
}

#[tokio::test]
async fn a_long_compound_leaves_the_network_thread() -> Result<()> {
    let threads = Arc::new(ThreadNames::default());
    let server = InProcessServer::configured(|config| {
        config.instruments.state_gate = Some(threads.clone());
    });
    let client = server.client(0).await;
    let owner = client.state_owner("none");
    let release = Op::ReleaseLockOwner(nfs4_wire::ReleaseLockOwnerArgs { owner });
    threads.0.lock().clear();
    client.run(vec![release; 1000]).await?;
    let threads = threads.0.lock();
    assert_eq!(threads.len(), 1000);
    assert!(threads.iter().filter(|&name| name == "network").count() <= 32);
    Ok(())
}
