//! What a server says when no client could write its directory, and whether that advice works.

use std::fs::{self, File};
use std::process::Command;

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::{Process, Setup, StatefulClient, eventually};
use nfs4_wire::Status;

const ADVICE: &str = "No client can write there";

async fn create_as_root(client: Client) -> Result<()> {
    let mut stateful = StatefulClient::new(client).await?;
    let creating = (stateful.opener).open(&stateful.root, "new", Open::write().create(0o644));
    creating.await.map(drop)
}

fn roots_directory(setup: Setup) -> Setup {
    Setup {
        export: "it's root's".into(),
        options: "insecure".into(),
        ..setup
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn root_is_told_a_command_that_lets_it_write() -> Result<()> {
    let mut server = roots_directory(Setup::privileged()).start();
    assert!(!server.banner().contains(ADVICE));
    server.chmod("", 0o775);
    server.restart();
    let (banner, refused) = (
        server.banner(),
        create_as_root(server.client(1).await).await,
    );
    assert_eq!(refused.status(), Status::ACCESS);
    assert!(
        banner.contains(ADVICE) && banner.contains("chown USER '/"),
        "{banner}"
    );
    server.kill();

    let (_, command) = banner.split_once("trust clients' root: ").unwrap();
    // Another test may have the port by now.
    let command = command.replace(&server.address().to_string(), "127.0.0.1:0");
    let (mut shell, output) = (Command::new("sh"), server.path("../output"));
    shell.args(["-c", &format!("exec {command}")]);
    let _advised = Process(
        shell
            .stdout(File::create(&output).unwrap())
            .spawn()
            .unwrap(),
    );
    let banner = || fs::read_to_string(&output).unwrap();
    eventually("the banner", async || Ok(banner().contains('\n'))).await?;
    let banner = banner();
    assert!(!banner.contains(ADVICE));
    let address = banner.lines().next().unwrap().rsplit(' ').next().unwrap();
    create_as_root(Client::connect(address.parse().unwrap(), ClientOptions::minor(1)).await?).await
}

#[test]
#[ignore = "needs root"]
fn a_user_is_told_to_take_over_roots_directory() {
    let mut server = roots_directory(Setup::unprivileged()).start();
    server.chmod("", 0o755);
    server.restart();
    assert!(!server.banner().contains(ADVICE));
    std::os::unix::fs::chown(server.path(""), Some(0), Some(0)).unwrap();
    server.restart();
    assert!(
        server.banner().contains("sudo chown 4321 '/"),
        "{}",
        server.banner()
    );
    server.setup.options = "ro".into();
    server.restart();
    assert!(!server.banner().contains(ADVICE));
}
