//! `--state-dir`: the directory is private, serves one server, and is never repaired.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, Server, Setup, in_every_minor};
use nfs4_wire::{Status, attr};

use super::{assert_refused, assert_refused_in};

in_every_minor!(clients_cannot_reach_a_state_directory_in_the_export);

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
    let fixture = Fixture::with(setup, minor).await?;
    let parent = fixture.client.lookup(&fixture.root, "private").await?;
    assert_ne!(
        fixture.client.lookup(&parent, "state").await.status(),
        Status::OK
    );
    assert_ne!(
        fixture
            .client
            .rename(&parent, "state", &fixture.root, "taken")
            .await
            .status(),
        Status::OK
    );
    assert!(fixture.exists("private/state/identity"));
    let listed = fixture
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
