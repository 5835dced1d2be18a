//! Starting and stopping the program, and its state directory.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Scene, Server, Setup, in_every_minor, nfs4d, run_to_exit};
use nfs4_wire::{Status, attr};

in_every_minor!(clients_cannot_reach_a_state_directory_in_the_export,);

/// Runs `nfs4d serve` in `home`, and expects one line that holds each of `phrases`.
#[track_caller]
fn assert_refused_in(home: &Path, arguments: &[&str], phrases: &[&str]) {
    let mut command = nfs4d();
    command.current_dir(home).arg("serve").args(arguments);
    for (flag, value) in [("--listen", "127.0.0.1:0"), ("--state-dir", "state")] {
        if !arguments.contains(&flag) {
            command.args([flag, value]);
        }
    }
    let output = run_to_exit(&mut command);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
        "{output:?}"
    );
    assert!(
        message.starts_with("nfs4d: ") && message.lines().count() == 1,
        "{message}"
    );
    assert!(
        phrases.iter().all(|phrase| message.contains(phrase)),
        "{message}"
    );
}

#[track_caller]
fn assert_refused(arguments: &[&str], phrases: &[&str]) {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("export")).unwrap();
    fs::write(home.path().join("file"), "").unwrap();
    assert_refused_in(home.path(), arguments, phrases);
}

/// Starts a second server on the export and the state directory of `server`.
#[track_caller]
fn assert_second_refused(server: &Server, phrases: &[&str]) {
    assert_refused_in(
        server.setup.state_dir.parent().unwrap(),
        &["export"],
        phrases,
    );
}

fn assert_identity_refused(edit: fn(String) -> String, phrase: &str) {
    let mut server = Server::start();
    server.kill();
    let identity = server.setup.state_dir.join("identity");
    let edited = edit(fs::read_to_string(&identity).unwrap());
    fs::write(&identity, &edited).unwrap();
    assert_second_refused(&server, &[phrase]);
    assert_eq!(fs::read_to_string(identity).unwrap(), edited);
}

#[test]
fn the_directory_must_be_given_and_exist() {
    assert_refused(&[], &["DIR"]);
    assert_refused(&["absent"], &["absent", "No such file"]);
    assert_refused(&["file"], &["file", "not a directory"]);
}

#[test]
fn a_misspelt_flag_or_option_gets_a_suggestion() {
    assert_refused(&["export", "--leas", "9"], &["--leas'", "--lease"]);
    assert_refused(
        &["export", "-o", "rw,insecur"],
        &["`insecur`", "`insecure`"],
    );
}

#[test]
fn a_bad_value_is_named() {
    assert_refused(&["export", "-o", "anonuid=me"], &["anonuid", "numeric"]);
    assert_refused(&["export", "--lease", "0"], &["--lease"]);
    assert_refused(
        &["export", "--listen", "2049"],
        &["--listen", "127.0.0.1:2049"],
    );
    assert_refused(
        &["export", "--allow", "127.0.0.0/99"],
        &["--allow", "127.0.0.0/99"],
    );
}

#[test]
fn a_mistake_in_the_failover_flags_is_named() {
    let refused = |flags: &str, named| {
        let arguments: Vec<_> = ["export"].into_iter().chain(flags.split(' ')).collect();
        assert_refused(&arguments, &[named]);
    };
    refused("--etcd http://127.0.0.1:1", "--group");
    refused("--group homes", "--etcd");
    refused("--on-promote true", "--etcd");
    refused("--etcd 127.0.0.1:1 --group homes", "http://");
    refused("--etcd http://127.0.0.1:1 --group a/b", "letters");
    let plain = "--group homes --etcd http://127.0.0.1:1";
    refused(&format!("{plain} --etcd-user nfs"), "--etcd-password-file");
    if !cfg!(feature = "etcd") {
        return refused(plain, "--features etcd");
    }
    let encrypted = "--group homes --etcd https://127.0.0.1:1";
    refused(encrypted, "--etcd-ca");
    refused(
        &format!("{encrypted} --etcd-ca /dev/null"),
        "no certificate",
    );
    refused(&format!("{plain} --etcd-ca /dev/null"), "https://");
    let login = "--etcd-user nfs --etcd-password-file absent";
    refused(&format!("{plain} {login}"), "absent");
    refused(&format!("{plain} --limit bogus=1"), "bogus");
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_refused(
        &["export", "--listen", &address],
        &[&address, "in use", "--listen"],
    );
}

#[test]
fn the_banner_has_the_mount_commands() {
    let server = Server::start();
    let (banner, port) = (server.banner(), server.address().port());
    assert!(
        banner.contains(&format!("mount -t nfs4 -o port={port} 127.0.0.1:/")),
        "{banner}"
    );
    assert!(banner.contains("resvport"), "{banner}");
}

#[tokio::test]
async fn sigterm_stops_it_though_a_client_has_a_file_open() -> Result<()> {
    let mut scene = Scene::new(1).await?;
    scene.open("a", "file", Open::read()).await?;
    assert!(scene.server.stop().success());
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn it_warns_when_a_squashed_root_cannot_write() {
    let mut server = Setup::privileged().options("root_squash").start();
    assert!(!server.log().contains("no_root_squash"));
    server.chmod("", 0o755);
    server.restart();
    server.wait_for_log("no_root_squash");
}

#[test]
fn the_state_directory_is_private_and_its_key_is_made_once() {
    let mut server = Server::start();
    server.restart();
    assert_eq!(server.log().matches("new handle key").count(), 1);
    assert_eq!(server.setup.state_dir.metadata().unwrap().mode() & 0o077, 0);
}

#[test]
fn a_file_is_no_state_directory() {
    assert_refused(&["export", "--state-dir", "file"], &["file", "--state-dir"]);
}

#[test]
fn a_state_directory_serves_one_server() {
    assert_second_refused(&Server::start(), &["another nfs4d", "--state-dir"]);
}

#[test]
fn a_damaged_state_directory_is_left_as_it_is() {
    assert_identity_refused(|text| text[..text.len() / 2].into(), "damaged");
}

#[test]
fn a_newer_state_directory_is_left_as_it_is() {
    assert_identity_refused(|text| text.replacen("format ", "format 99", 1), "newer");
}

async fn clients_cannot_reach_a_state_directory_in_the_export(minor: u32) -> Result<()> {
    let setup = Setup {
        state_dir: "export/private/state".into(),
        ..Setup::default()
    };
    let scene = Scene::with(setup, minor).await?;
    let parent = scene.client.lookup(&scene.root, "private").await?;
    assert_ne!(
        scene.client.lookup(&parent, "state").await.status(),
        Status::OK
    );
    assert_ne!(
        scene
            .client
            .rename(&parent, "state", &scene.root, "taken")
            .await
            .status(),
        Status::OK
    );
    assert!(scene.exists("private/state/identity"));
    let listed = scene
        .client
        .readdir(&parent, &[attr::FILEHANDLE, attr::RDATTR_ERROR])
        .await?;
    assert!(
        listed
            .iter()
            .all(|entry| entry.attributes.filehandle.is_none())
    );
    Ok(())
}
