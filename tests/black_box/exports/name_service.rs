//! Export rules that name hosts or netgroups, and `--manage-gids`. The server gets an `/etc` of its
//! own.

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::{chown, symlink};
use std::sync::{Arc, Mutex};

use nfs4_client::{Client, ClientOptions, Outcome, Result};
use nfs4_tests::{Server, Setup, enter_private_network, eventually, names, walk};
use nfs4_wire::rpc::Credential;
use nfs4_wire::{FileHandle, Status};
use tempfile::TempDir;

fn with_etc(files: &[(&str, &str)]) -> (Setup, TempDir) {
    let etc = tempfile::tempdir().unwrap();
    let switch = (
        "nsswitch.conf",
        "hosts: files\nnetgroup: files\npasswd: files\ngroup: files\n",
    );
    for (name, text) in [&switch].into_iter().chain(files) {
        fs::write(etc.path().join(name), text).unwrap();
    }
    (Setup::with_bind_mount(etc.path(), "/etc"), etc)
}

#[tokio::test]
#[ignore = "needs root"]
async fn hosts_wildcards_and_netgroups_come_from_the_name_service() -> Result<()> {
    let hosts = "127.0.0.2 two.lab.test\n127.0.0.3 three.office.test three\n127.0.0.9 liar.lab.test\n127.0.0.4 liar.lab.test\n";
    let (setup, _etc) = with_etc(&[
        ("hosts", hosts),
        ("host.conf", "multi off\n"),
        ("netgroup", "office (three,,)\nall office\n"),
    ]);
    let mut server = setup.exports("").start();
    for name in ["anyone", "host", "netgroup", "wildcard"] {
        server.make_directories(name);
    }
    server.reload("$/anyone *(insecure)\n$/host three(insecure)\n$/wildcard *.lab.test(insecure)\n$/netgroup @all(insecure)");
    for (host, expected) in [
        (2, &["anyone", "wildcard"][..]),
        (3, &["anyone", "host", "netgroup"]),
        // This address's name resolves to another address.
        (4, &["anyone"]),
        (5, &["anyone"]),
    ] {
        let client = server.client_at(host).await;
        assert_eq!(
            names(&client, &walk(&server, &client, "").await?).await?,
            expected
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_known_user_gets_the_server_s_groups_and_a_stranger_keeps_its_own() -> Result<()> {
    let groups: String = (1..=20)
        .map(|n| format!("g{n}:x:{}:ada\n", 5000 + n))
        .collect();
    let (setup, _etc) = with_etc(&[
        ("passwd", "ada:x:4000:4000::/:/bin/sh\n"),
        ("group", &groups),
    ]);
    let server = setup.switch("--manage-gids").start();
    for (name, gid) in [("twentieth", 5020), ("claimed", 6000)] {
        server.make_directories(name);
        chown(server.path(name), None, Some(gid)).unwrap();
        server.chmod(name, 0o770);
    }
    let client = server.client(1).await;
    for (uid, open, shut) in [
        (4000, "twentieth", "claimed"),
        (4001, "claimed", "twentieth"),
    ] {
        let Credential::Sys(mut sys) = client.as_user(uid, uid).credential().clone() else {
            panic!("not AUTH_SYS")
        };
        sys.groups = [6000].into_iter().collect();
        let user = client.with_credential(Credential::Sys(sys));
        user.mkdir(&client.lookup_path(open).await?, "new", 0o700)
            .await?;
        assert_eq!(
            user.mkdir(&client.lookup_path(shut).await?, "no", 0o700)
                .await
                .status(),
            Status::ACCESS
        );
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Dns {
    Up,
    /// SERVFAIL to everything.
    Failing,
    /// SERVFAIL to all but reverse lookups.
    FailingForward,
    Silent,
    /// NXDOMAIN to everything.
    Empty,
}

/// A name server in a private network, to which 127.0.0.2 is two.lab.test.
struct NameServer {
    state: Arc<Mutex<Dns>>,
    _etc: TempDir,
}

impl NameServer {
    fn start(state: Dns) -> (Self, Setup) {
        enter_private_network(&[]);
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).unwrap();
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, asker)) = socket.recv_from(&mut query)
                && let Some(state) = shared.upgrade()
            {
                let state = *state.lock().unwrap();
                if state != Dns::Silent {
                    let _ = socket.send_to(&Self::reply(state, &query[..length]), asker);
                }
            }
        });
        let (setup, _etc) = with_etc(&[
            ("nsswitch.conf", "hosts: dns\nnetgroup: files\n"),
            (
                "resolv.conf",
                "nameserver 127.0.0.1\noptions timeout:30 attempts:1\n",
            ),
            ("netgroup", "lab (two.lab.test,,)\n"),
        ]);
        (Self { state, _etc }, setup)
    }

    fn set(&self, state: Dns) {
        *self.state.lock().unwrap() = state;
    }

    fn reply(state: Dns, query: &[u8]) -> Vec<u8> {
        const NAME: &[u8] = b"\x03two\x03lab\x04test\0";
        const REVERSE: &[u8] = b"\x012\x010\x010\x03127\x07in-addr\x04arpa\0";
        const A: u8 = 1;
        const PTR: u8 = 12;
        const SERVFAIL: u8 = 2;
        const NXDOMAIN: u8 = 3;
        let question = &query[12..];
        let (name, kind) = (
            &question[..question.len() - 4],
            question[question.len() - 3],
        );
        let (code, data): (u8, &[u8]) = match (state, name, kind) {
            (Dns::Failing, ..) => (SERVFAIL, &[]),
            (Dns::FailingForward, ..) if kind != PTR => (SERVFAIL, &[]),
            (Dns::Empty, ..) => (NXDOMAIN, &[]),
            (_, NAME, A) => (0, &[127, 0, 0, 2]),
            (_, NAME, _) => (0, &[]),
            (_, REVERSE, PTR) => (0, NAME),
            _ => (NXDOMAIN, &[]),
        };
        let answers = u8::from(!data.is_empty());
        let header = [0x81, 0x80 | code, 0, 1, 0, answers, 0, 0, 0, 0];
        let mut reply = [&query[..2], &header, question].concat();
        if answers > 0 {
            reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 0, 0, data.len() as u8]);
            reply.extend(data);
        }
        reply
    }
}

const NAMED_RULES: [&str; 3] = ["two.lab.test", "*.lab.test", "@lab"];

/// Everyone may write `$/open`, and `$/shared` too unless `rule` names them.
fn table_with(rule: &str) -> String {
    format!("$/open *(rw,insecure)\n$/shared {rule}(ro,insecure) *(rw,insecure)")
}

/// Starts with a table that needs no lookup, so that the client gets its handle even if the name
/// service fails.
async fn share(setup: Setup) -> Result<(Server, Client, FileHandle)> {
    let mut server = setup.exports("").start();
    server.make_directories("open");
    server.make_directories("shared");
    server.reload("$/shared *(insecure)");
    let client = server.client_at(2).await;
    let shared = walk(&server, &client, "shared").await?;
    Ok((server, client, shared))
}

/// NOENT if the client may write the directory.
async fn probe(client: &Client, directory: &FileHandle) -> Status {
    client.remove(directory, "absent").await.status()
}

async fn probe_until_decided(client: &Client, directory: &FileHandle) -> Status {
    let decided = async || Ok(probe(client, directory).await != Status::DELAY);
    eventually("an answer", decided).await.unwrap();
    probe(client, directory).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_last_answer_stands_until_there_is_another() -> Result<()> {
    for rule in NAMED_RULES {
        let (dns, setup) = NameServer::start(Dns::Up);
        let (mut server, client, shared) = share(setup).await?;
        for (state, expected) in [
            (Dns::Up, Status::ROFS),
            (Dns::Failing, Status::ROFS),
            (Dns::FailingForward, Status::ROFS),
            (Dns::Empty, Status::NOENT),
            (Dns::Failing, Status::NOENT),
        ] {
            dns.set(state);
            server.reload(&table_with(rule));
            assert_eq!(probe(&client, &shared).await, expected, "{rule} {state:?}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn without_an_answer_a_client_waits_where_it_matters() -> Result<()> {
    for (rule, state) in
        NAMED_RULES
            .into_iter()
            .zip([Dns::Failing, Dns::FailingForward, Dns::Failing])
    {
        let (dns, setup) = NameServer::start(state);
        let (mut server, client, shared) = share(setup).await?;
        server.reload(&table_with(rule));
        assert_eq!(probe(&client, &shared).await, Status::DELAY, "{rule}");
        let (above, open) = (
            walk(&server, &client, "").await?,
            walk(&server, &client, "open").await?,
        );
        assert_eq!(names(&client, &above).await.status(), Status::DELAY);
        assert_eq!(probe(&client, &open).await, Status::NOENT);

        dns.set(Dns::Up);
        assert_eq!(probe_until_decided(&client, &shared).await, Status::ROFS);
        dns.set(Dns::Failing);
        server.reload(&table_with(rule));
        assert_eq!(probe(&client, &shared).await, Status::ROFS, "{rule}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_silent_name_server_holds_up_no_export_that_can_do_without_it() -> Result<()> {
    let (dns, setup) = NameServer::start(Dns::Up);
    let (mut server, client, shared) = share(setup).await?;
    server.reload(&table_with("*.lab.test"));
    assert_eq!(probe(&client, &shared).await, Status::ROFS);

    dns.set(Dns::Silent);
    server.reload(&table_with("*.lab.test"));
    assert_eq!(probe(&client, &shared).await, Status::ROFS);
    let newcomer = server.client_at(3).await;
    walk(&server, &newcomer, "open").await?;
    assert_eq!(probe(&newcomer, &shared).await, Status::DELAY);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_server_that_starts_before_its_name_server_admits_its_clients_later() -> Result<()> {
    let (dns, setup) = NameServer::start(Dns::Failing);
    let server = setup.flag("--allow", "two.lab.test").start();
    server.client(1).await.root().await?;

    let (setup, table) = (server.setup.clone(), "$ two.lab.test(insecure,fsid=0)");
    drop(server);
    let server = Setup {
        wrapper: setup.wrapper,
        ..Setup::privileged()
    }
    .exports(table)
    .start();
    let mount_from = async |host| {
        let mut options = ClientOptions::minor(1);
        options.connect.source = Some([127, 0, 0, host].into());
        Client::connect(server.address(), options)
            .await?
            .root()
            .await
    };
    assert_eq!(mount_from(2).await.status(), Status::DELAY);
    dns.set(Dns::Up);
    eventually("admission", async || Ok(mount_from(2).await.is_ok())).await?;
    assert_eq!(mount_from(3).await.status(), Status::ACCESS);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_missing_answer_lets_nobody_past_an_inner_export_a_referral_or_a_root() -> Result<()> {
    let (_dns, setup) = NameServer::start(Dns::Failing);
    let (mut server, client, _) = share(setup).await?;
    for options in ["ro", "refer=/e@b", "fsid=0"] {
        server.reload(&format!(
            "$ *(rw,insecure)\n$/shared *.lab.test(insecure,{options})"
        ));
        let found = walk(&server, &client, "shared").await;
        assert_eq!(found.status(), Status::DELAY, "{options}");
        let listed = async { names(&client, &walk(&server, &client, "").await?).await };
        assert_eq!(listed.await.status(), Status::DELAY, "{options}");
    }
    Ok(())
}

/// Makes a file of the name service unreadable, or restores it with `text`.
fn replace(etc: &TempDir, name: &str, text: Option<&str>) {
    let path = etc.path().join(name);
    fs::remove_file(&path).unwrap();
    match text {
        Some(text) => fs::write(path, text).unwrap(),
        None => symlink(name, path).unwrap(),
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_netgroup_that_cannot_be_read_is_not_an_empty_one() -> Result<()> {
    let (setup, etc) = with_etc(&[("hosts", "127.0.0.2 two\n"), ("netgroup", "")]);
    let (mut server, client, shared) = share(setup).await?;
    for (text, expected) in [
        (None, Status::DELAY),
        (Some("lab (two,,)\n"), Status::ROFS),
        (None, Status::ROFS),
        (Some("other (two,,)\n"), Status::NOENT),
    ] {
        replace(&etc, "netgroup", text);
        server.reload(&table_with("@lab"));
        assert_eq!(probe(&client, &shared).await, expected, "{text:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_failed_lookup_of_groups_neither_adds_nor_drops_one() -> Result<()> {
    let files = [
        ("passwd", "ada:x:4000:4000::/:/bin/sh\n"),
        ("group", "staff:x:5000:ada\n"),
    ];
    for (name, text) in files {
        let (setup, etc) = with_etc(&files);
        let (mut server, client, shared) = share(setup.switch("--manage-gids")).await?;
        chown(server.path("shared"), None, Some(5000)).unwrap();
        server.chmod("shared", 0o770);
        let table = "$/shared *(rw,insecure)\n$/open *(rw,insecure,all_squash)";
        let ada = client.as_user(4000, 4000);

        replace(&etc, name, None);
        server.reload(table);
        assert_eq!(probe(&ada, &shared).await, Status::DELAY, "{name}");
        walk(&server, &ada, "open").await?;

        replace(&etc, name, Some(text));
        assert_eq!(probe_until_decided(&ada, &shared).await, Status::NOENT);
        replace(&etc, name, None);
        server.reload(table);
        assert_eq!(probe(&ada, &shared).await, Status::NOENT, "{name}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_upgrade_waits_for_the_name_server_since_it_would_lose_the_last_answers() -> Result<()> {
    let (dns, setup) = NameServer::start(Dns::Up);
    let server = setup.flag("--allow", "two.lab.test").start();
    dns.set(Dns::Failing);
    let (code, _, errors) = nfs4_tests::ask(&server, &["upgrade"]);
    assert!(code == 1 && errors.contains("`two.lab.test`"), "{errors}");
    server.client_at(2).await.root().await?;
    dns.set(Dns::Up);
    assert_eq!(nfs4_tests::ask(&server, &["upgrade"]).0, 0);
    Ok(())
}
