//! The flags of `nfs4d serve`, its messages at the start, and the manual.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use nfs4_tests::{Server, Setup, nfs4d, output_of};

use super::assert_refused;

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
    assert_refused(&["export", "--watch-exports"], &["needs --exports"]);
    assert_refused(&["export", "--tls-crl", "file"], &["--tls-ca"]);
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
fn the_version_lists_the_features() {
    let sign = |is_built| if is_built { '+' } else { '-' };
    let (kerberos, etcd) = (
        sign(cfg!(feature = "kerberos")),
        sign(cfg!(feature = "etcd")),
    );
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        output_of(nfs4d().arg("-V")).1,
        format!("nfs4d {version} ({kerberos}kerberos {etcd}etcd)\n")
    );
}

#[test]
fn the_manual_and_completions_cover_the_subcommands() {
    let home = tempfile::tempdir().unwrap();
    for what in ["man", "bash", "zsh", "fish"] {
        // It is more than a pipe holds.
        let file = home.path().join(what);
        let mut command = nfs4d();
        command
            .args(["generate", what])
            .stdout(fs::File::create(&file).unwrap());
        assert!(command.status().unwrap().success());
        let text = fs::read_to_string(file).unwrap();
        assert!(
            ["evict", "metrics", "interval"]
                .iter()
                .all(|it| text.contains(it)),
            "{text}"
        );
    }
}
