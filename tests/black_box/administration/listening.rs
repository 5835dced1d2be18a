//! `--port`, several addresses, and how the other commands find such a server.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::{
    ConnectLoop, Installation, Process, Server, ServiceManager, Setup, ask, enter_private_network,
    eventually, listing, output_of,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assert_refused;

pub fn addresses(server: &Server) -> Vec<SocketAddr> {
    serde_json::from_value(listing(server, "status")["addresses"].take()).unwrap()
}

async fn serves(address: SocketAddr) -> Result<()> {
    let client = Client::connect(address, ClientOptions::minor(1)).await?;
    client.root().await.map(drop)
}

#[tokio::test]
async fn every_address_serves_the_same_files_and_lasts_through_an_upgrade() -> Result<()> {
    let setup = Setup::privileged().flag("--listen", "127.0.0.2:0,127.0.0.3:0");
    let server = setup.start();
    let all = addresses(&server);
    let hosts = Vec::from_iter(all.iter().map(|it| it.ip().to_string()));
    assert_eq!(hosts, ["127.0.0.1", "127.0.0.2", "127.0.0.3"]);
    assert_eq!(listing(&server, "status")["address"], json!(all[0]));
    let shown = format!(" {}, {}, {}\n", all[0], all[1], all[2]);
    assert!(server.banner().contains(&shown) && ask(&server, &["status"]).1.contains(&shown));

    let connecting = ConnectLoop::start(&all);
    for _ in 0..2 {
        assert_eq!(ask(&server, &["upgrade"]).0, 0);
        assert_eq!(addresses(&server), all);
    }
    connecting.finish();
    let root = server.client(1).await.root().await?;
    for address in all {
        let client = Client::connect(address, ClientOptions::minor(1)).await?;
        assert_eq!(client.root().await?, root);
    }
    Ok(())
}

#[test]
fn systemd_stores_each_address_and_forgets_one_that_is_dropped() {
    let manager = ServiceManager::create();
    let mut server = manager.setup(&[]).flag("--listen", "127.0.0.2:0").start();
    assert_eq!(manager.next(), "READY=1\n");
    let all = addresses(&server);
    let mut restart = |flags: &[&str]| {
        server.setup.flags = flags.iter().map(|it| it.to_string()).collect();
        server.setup.listen.set_port(0);
        server.setup.sockets = manager.stored();
        server.restart();
        assert_eq!(manager.next(), "READY=1\n");
        addresses(&server)
    };
    let connecting = ConnectLoop::start(&all);
    assert_eq!(restart(&["--listen", "127.0.0.2:0"]), all);
    connecting.finish();
    assert_eq!(restart(&[]), all[..1]);
    assert_eq!(manager.stored().len(), 1);
    assert!(TcpStream::connect(all[1]).is_err());
}

#[test]
fn a_mistake_in_the_addresses_is_named() {
    assert_refused(&["export", "--port", "65536"], &["--port", "65536"]);
    assert_refused(&["export", "--listen", "::1:2049"], &["--listen", "[::]"]);
    assert_refused(
        &["export", "--listen", "127.0.0.1:5", "--port", "6"],
        &["--port says 6", "127.0.0.1:5"],
    );
    assert_refused(
        &["export", "--listen", "127.0.0.1:0,192.0.2.77:0"],
        &["192.0.2.77", "no such address"],
    );
}

/// An ordinary user with default state directories, in a network where every port is free.
struct User {
    home: TempDir,
    installation: Installation,
}

impl User {
    const ID: u32 = 4321;

    fn create() -> Self {
        enter_private_network(&[]);
        let (home, installation) = (tempfile::tempdir().unwrap(), Installation::create());
        installation.copy();
        chown(home.path(), Some(Self::ID), Some(Self::ID)).unwrap();
        Self { home, installation }
    }

    /// `words` may begin with variables.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(self.installation.program());
        command.uid(Self::ID).gid(Self::ID).current_dir(&self.home);
        command.env("XDG_STATE_HOME", self.home.path());
        for word in words.split(' ') {
            match word.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        command
    }

    /// Also gives the addresses in the banner.
    async fn serve(&self, words: &str) -> (Process, String) {
        let (banner, mut command) = (self.home.path().join("banner"), self.command(words));
        command.args(["-o", "insecure"]);
        let server = Process(
            command
                .stdout(File::create(&banner).unwrap())
                .spawn()
                .unwrap(),
        );
        let text = || fs::read_to_string(&banner).unwrap();
        let started = eventually("the banner", async || Ok(text().contains('\n')));
        started.await.unwrap();
        let text = text();
        let (_, addresses) = text.lines().next().unwrap().rsplit_once(" on ").unwrap();
        (server, addresses.into())
    }

    fn pid_by(&self, words: &str) -> Value {
        let (code, output, errors) = output_of(self.command(words).arg("--json"));
        assert_eq!(code, 0, "{errors}");
        serde_json::from_str::<Value>(&output).unwrap()["pid"].take()
    }

    #[track_caller]
    fn assert_fails(&self, words: &str, phrase: &str) {
        let (code, _, errors) = output_of(&mut self.command(words));
        assert!(code == 1 && errors.contains(phrase), "{errors}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_flags_give_the_addresses_that_they_mean() -> Result<()> {
    let user = User::create();
    for (words, expected) in [
        ("--port 3000", "127.0.0.1:3000"),
        ("--port 3000 --allow 10.0.0.1", "[::]:3000"),
        ("NFS4D_PORT=tcp://10.0.0.1:2049", "127.0.0.1:2049"),
        (
            "NFS4D_PORT=3000 NFS4D_LISTEN=127.0.0.1,[::1]",
            "127.0.0.1:3000, [::1]:3000",
        ),
        ("--listen 0.0.0.0:3000 --listen [::]:3000", "[::]:3000"),
        (
            "--listen 0.0.0.0:3000 --listen [::1]:3000",
            "0.0.0.0:3000, [::1]:3000",
        ),
        (
            "--listen localhost,127.0.0.1:2049,[::ffff:127.0.0.1]",
            "127.0.0.1:2049",
        ),
        (
            "--listen 127.0.0.1:3000,[::1],0.0.0.0:3000",
            "0.0.0.0:3000, [::1]:2049",
        ),
    ] {
        let (_server, addresses) = user.serve(&format!("serve . {words}")).await;
        assert_eq!(addresses, expected, "{words}");
        let port = expected.split(", ").next().unwrap().parse::<SocketAddr>();
        serves(([127, 0, 0, 1], port.unwrap().port()).into()).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_other_commands_find_a_server_by_any_of_its_ports() {
    let user = User::create();
    let (lone, _) = user.serve("serve . --port 3000").await;
    user.assert_fails("status", "nfs4d/3000");
    user.assert_fails("serve . --port 3000", "choose another with --port");
    let (double, _) = user.serve("serve . --listen [::1]:3001,[::1]:3002").await;
    for (words, server) in [
        ("status --port 3000", &lone),
        ("NFS4D_PORT=3000 status", &lone),
        ("NFS4D_PORT=3000 status --port 3001", &double),
        ("status --port 3002", &double),
        ("status --port 3002 --state-dir nfs4d/3001", &double),
    ] {
        assert_eq!(user.pid_by(words), server.0.id(), "{words}");
    }
    user.assert_fails("status --port 3003", "no nfs4d is running");
    user.assert_fails(
        "NFS4D_STATE_DIR=nfs4d/3000 reload --port 3001",
        "not on port 3001",
    );
    assert_eq!(output_of(&mut user.command("upgrade --port 3002")).0, 0);

    let (packaged, _) = user
        .serve("serve . --port 3004 --state-dir nfs4d/2049")
        .await;
    assert_eq!(user.pid_by("status --port 3004"), packaged.0.id());
    user.assert_fails("status --port 2049", "not on port 2049");

    drop(double);
    user.assert_fails(
        "serve . --listen [::1]:3002,[::1]:3001",
        "list [::1]:3001 first",
    );
}
