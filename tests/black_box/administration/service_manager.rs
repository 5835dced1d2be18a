//! What a service manager needs: notifications, passed sockets, and settings from the environment.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::Arc;

use nfs4_tests::http::{get, get_at, metrics_address, with_metrics};
use nfs4_tests::{
    ConnectLoop, PassedSocket, Process, Server, ServiceManager, Setup, ask, eventually, listing,
    nfs4d, output_of,
};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;

#[test]
fn systemd_hears_of_the_start_each_reload_and_the_stop() {
    let manager = ServiceManager::create();
    let mut server = manager.setup(&[]).exports("$ 127.0.0.1(ro)").start();
    assert_eq!(manager.next(), "READY=1\n");
    for text in ["$ 127.0.0.2(ro)", "$ 127.0.0.2 (rw)"] {
        server.reload(text);
        assert!(manager.next().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(manager.next(), "READY=1\n");
    }
    assert!(server.stop().success());
    assert_eq!(manager.next(), "STOPPING=1\n");
}

#[test]
fn an_abstract_socket_gets_notifications_and_descriptors() {
    let manager = ServiceManager::create_abstract();
    let _server = manager.setup(&[]).start();
    assert_eq!(manager.next(), "READY=1\n");
    assert_eq!(manager.stored().len(), 1);
}

#[test]
fn a_service_manager_that_does_not_read_holds_up_nothing_and_misses_nothing() {
    let manager = ServiceManager::create();
    let unread = manager.fill();
    let mut server = manager.setup(&[]).exports("$ 127.0.0.1(ro)").start();
    server.reload("$ 127.0.0.2(ro)");
    (0..unread).for_each(|_| assert_eq!(manager.next(), ""));
    assert_eq!(manager.next(), "READY=1\n");
    assert!(manager.next().starts_with("RELOADING=1\n"));
    assert_eq!(manager.next(), "READY=1\n");

    manager.fill();
    assert!(server.stop().success());
}

#[test]
fn settings_come_from_the_environment_unless_a_flag_gives_them() {
    let manager = ServiceManager::create();
    let setup = manager.setup(&[
        "NFS4D_LEASE=7",
        "NFS4D_LOG_FORMAT=json",
        "NFS4D_MANAGE_GIDS=no",
    ]);
    let server = setup.clone().start();
    assert_eq!(listing(&server, "status")["lease_seconds"], 7);
    assert!(server.log().starts_with('{'));
    assert_eq!(
        listing(&setup.lease(8).start(), "status")["lease_seconds"],
        8
    );

    let mut command = nfs4d();
    command.arg("serve").env("NFS4D_DIR", "/no/such/path");
    let (code, _, errors) = output_of(command.env("NFS4D_LOG_FORMAT", "json"));
    let event: serde_json::Value = serde_json::from_str(&errors).unwrap();
    assert!(code == 1 && event["message"].as_str().unwrap().contains("/no/such/path"));
}

#[test]
fn a_reload_that_hangs_holds_up_neither_questions_nor_sigterm() {
    let manager = ServiceManager::create();
    let mut server = manager.setup(&[]).exports("$ 127.0.0.1(ro)").start();
    let file = server.write_exports("");
    fs::remove_file(&file).unwrap();
    nix::unistd::mkfifo(&file, Mode::S_IRWXU).unwrap();
    kill(server.pid(), Signal::SIGHUP).unwrap();
    // This returns once the server has opened the file, and it then waits for a text.
    let _writer = fs::File::options().write(true).open(file).unwrap();
    assert_eq!(ask(&server, &["status"]).0, 0);
    assert!(server.stop().success());
}

#[test]
fn systemd_hears_of_an_upgrade_as_of_a_reload_and_its_watchdog_is_still_fed() {
    let manager = ServiceManager::create();
    let server = manager.setup(&["WATCHDOG_USEC=2000000"]).start();
    let next_news = || std::iter::repeat_with(|| manager.next()).find(|it| it != "WATCHDOG=1\n");
    assert_eq!(next_news().unwrap(), "READY=1\n");
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(ask(&server, &["upgrade"]).0, 0));
        assert!(
            next_news()
                .unwrap()
                .starts_with("RELOADING=1\nMONOTONIC_USEC=")
        );
        assert_eq!(next_news().unwrap(), "READY=1\n");
    });
    assert_eq!(manager.next(), "WATCHDOG=1\n");
    assert_eq!(manager.stored().len(), 1);
}

#[test]
fn stored_ports_stay_open_through_restarts_and_crashes() {
    let manager = ServiceManager::create();
    let mut server = with_metrics(manager.setup(&[])).start();
    assert_eq!(manager.next(), "READY=1\n");
    let ports = [server.address(), metrics_address(&server.log())];
    let connecting = ConnectLoop::start(&ports);
    for crashes in [false, true] {
        match crashes {
            true => server.kill(),
            false => assert!(server.stop().success() && manager.next() == "STOPPING=1\n"),
        }
        server.setup.listen.set_port(0);
        server.setup.sockets = manager.stored();
        server.launch().unwrap();
        assert_eq!(manager.next(), "READY=1\n");
        assert_eq!([server.address(), metrics_address(&server.log())], ports);
        assert_eq!(manager.stored().len(), 2);
    }
    connecting.finish();
    assert_eq!(get(&server, "/healthz").0, 200);
}

#[test]
fn a_changed_address_replaces_the_stored_one_even_on_the_same_port() {
    let manager = ServiceManager::create();
    let mut server = with_metrics(manager.setup(&[])).start();
    assert_eq!(manager.next(), "READY=1\n");
    let (port, held) = (server.address().port(), manager.stored());
    server.setup.flags.clear();
    server.setup.sockets = held.clone();
    // Asking for the port by its number is a change, and it is in use until the old socket is closed.
    server.restart();
    assert_eq!(manager.next(), "READY=1\n");
    assert_eq!(server.address().port(), port);
    let stored = manager.stored();
    assert!(stored.len() == 1 && stored[0].0.ends_with(&format!("_{port}")));
    for (_, socket) in held {
        assert_eq!(rustix::net::sockopt::socket_acceptconn(socket), Ok(false));
    }

    server.setup.sockets = stored;
    server.setup.listen = ([127, 0, 0, 2], 0).into();
    server.restart();
    assert_eq!(server.address().ip().to_string(), "127.0.0.2");
}

fn passed(name: &str, socket: impl Into<OwnedFd>) -> PassedSocket {
    (name.into(), Arc::new(socket.into()))
}

fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

#[tokio::test]
async fn a_socket_unit_gives_both_ports_and_they_last_through_an_upgrade() {
    let (nfs, metrics) = (listener(), listener());
    let ports = [&nfs, &metrics].map(|it| it.local_addr().unwrap());
    let manager = ServiceManager::create();
    let setup = Setup {
        sockets: vec![passed("metrics", metrics), passed("nfs4d.socket", nfs)],
        ..manager.setup(&[])
    };
    let server = setup.start();
    assert_eq!(manager.next(), "READY=1\n");
    assert!(manager.stored().is_empty());
    assert_eq!(server.address(), ports[0]);
    assert_eq!(ask(&server, &["upgrade"]).0, 0);
    server.client(1).await.root().await.unwrap();
    assert!(get_at(ports[1], "/metrics").1.contains("PUTROOTFH"));
}

#[tokio::test]
async fn a_socket_unit_may_give_several_nfs_ports() {
    let sockets = [listener(), listener()];
    let ports = sockets.each_ref().map(|it| it.local_addr().unwrap());
    let setup = Setup {
        sockets: sockets.map(|it| passed("nfs4d.socket", it)).into(),
        ..Setup::privileged()
    };
    let server = setup.start();
    assert_eq!(ask(&server, &["upgrade"]).0, 0);
    assert_eq!(super::listening::addresses(&server), ports);
    for port in ports {
        assert_eq!(output_of(nfs4d().args(["probe", &port.to_string()])).0, 0);
    }
}

#[test]
fn a_passed_descriptor_that_cannot_serve_is_explained() {
    let mut server: Server = Setup::privileged().start();
    server.kill();
    server.setup.listen.set_port(0);
    let other = listener();
    let connected = TcpStream::connect(other.local_addr().unwrap()).unwrap();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    let file = fs::File::open("/dev/null").unwrap();
    let elsewhere = TcpListener::bind("127.0.0.2:0").unwrap();
    let not_listening = "descriptor 3 of LISTEN_FDS: it is not a listening TCP socket";
    for (sockets, phrase) in [
        (vec![passed("a", connected)], not_listening),
        (vec![passed("a", datagrams)], not_listening),
        (vec![passed("a", file)], not_listening),
        (
            vec![passed("metrics", other), passed("metrics", listener())],
            "descriptor 4 of LISTEN_FDS: it is a second socket",
        ),
        (
            vec![
                passed("a", listener()),
                passed("a", elsewhere.try_clone().unwrap()),
            ],
            "--listen says 127.0.0.1:0, but the socket unit listens on 127.0.0.1:",
        ),
        (
            vec![passed("a", elsewhere)],
            "--listen says 127.0.0.1:0, but the socket unit listens on 127.0.0.2",
        ),
    ] {
        server.setup.sockets = sockets;
        let log = server.launch().unwrap_err();
        assert!(log.lines().last().unwrap().contains(phrase), "{log}");
    }

    server.setup.sockets.clear();
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&-"#;
    server.setup.wrapper = ["sh", "-c", script, "sh"].map(String::from).into();
    assert!(
        server
            .launch()
            .unwrap_err()
            .ends_with("LISTEN_FDS: it is not open\n")
    );
    // They are meant for another process.
    server.setup.wrapper = ["env", "LISTEN_PID=1", "LISTEN_FDS=1"]
        .map(String::from)
        .into();
    server.launch().unwrap();
}

#[tokio::test]
async fn the_default_state_directory_follows_the_passed_port() {
    let (home, socket) = (tempfile::tempdir().unwrap(), listener());
    let port = socket.local_addr().unwrap().port();
    let mut command = Command::new("sh");
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null >/dev/null 2>&1"#;
    command.args(["-c", script, "sh"]);
    let installation = nfs4_tests::Installation::create();
    // Root's default is outside the test's directories.
    if let Some(user) = Setup::unprivileged().user {
        installation.copy();
        std::os::unix::fs::chown(home.path(), Some(user), Some(user)).unwrap();
        std::os::unix::process::CommandExt::uid(&mut command, user);
    }
    command
        .arg(installation.program())
        .arg("serve")
        .arg(home.path());
    command.env("XDG_STATE_HOME", home.path());
    let _server = Process(command.stdin(OwnedFd::from(socket)).spawn().unwrap());
    let control = home.path().join(format!("nfs4d/{port}/control"));
    let started = eventually("the state directory", async || Ok(control.exists()));
    started.await.unwrap();
}
