//! Rules that go by name, and groups from the server. The server gets an `/etc` of its own.

use std::fs;
use std::os::unix::fs::chown;

use nfs4_client::{Outcome, Result};
use nfs4_tests::Setup;
use nfs4_wire::Status;
use nfs4_wire::rpc::Credential;
use tempfile::TempDir;

use crate::namespace::{names, walk};

fn with_etc(files: &[(&str, &str)]) -> (Setup, TempDir) {
    let etc = tempfile::tempdir().unwrap();
    let switch = (
        "nsswitch.conf",
        "hosts: files\nnetgroup: files\npasswd: files\ngroup: files\n",
    );
    for (name, text) in files.iter().chain([&switch]) {
        fs::write(etc.path().join(name), text).unwrap();
    }
    let script = r#"mount --bind "$0" /etc && exec "$@""#;
    let wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        etc.path().to_str().unwrap(),
    ];
    (
        Setup {
            wrapper: wrapper.map(String::from).into(),
            ..Setup::privileged()
        },
        etc,
    )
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
        // Its name leads to another address.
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
