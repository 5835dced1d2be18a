//! Export options, and who is admitted.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV6};
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Client, ClientOptions, ConnectOptions, Open, Outcome, Result};
use nfs4_tests::{Fixture, Server, Setup, enter_private_network, in_every_minor};
use nfs4_wire::flags::access;
use nfs4_wire::rpc::{AuthSys, Credential};
use nfs4_wire::{Attributes, FileHandle, StateId, Status};

in_every_minor!(
    ro_refuses_every_change,
    ro_allows_reading,
    secure_refuses_a_high_port_and_logs_the_remedy,
    secure_refuses_a_handle_that_the_client_already_has,
    #[ignore = "needs root"]
    secure_admits_a_privileged_port,
    #[ignore = "needs root"]
    only_allowed_addresses_are_admitted,
    #[ignore = "needs root"]
    ipv6_is_served,
    #[ignore = "needs root"]
    no_root_squash_keeps_every_id,
    #[ignore = "needs root"]
    root_squash_maps_root_alone,
    #[ignore = "needs root"]
    all_squash_maps_everyone_to_the_anonymous_ids,
    #[ignore = "needs root"]
    a_supplementary_group_counts_unless_it_is_squashed,
);

/// The uid and gid of a file that each credential creates.
async fn owners<const N: usize>(
    minor: u32,
    options: &str,
    credentials: [Credential; N],
) -> Result<Vec<(u32, u32)>> {
    let fixture = Fixture::with(Setup::privileged().options(options), minor).await?;
    let mut owners = Vec::new();
    for credential in credentials {
        let name = owners.len().to_string();
        fixture
            .client
            .with_credential(credential)
            .create_file(&fixture.root, &name, 0o644)
            .await?;
        owners.push((fixture.metadata(&name).uid(), fixture.metadata(&name).gid()));
    }
    Ok(owners)
}

fn root_user_and_nobody() -> [Credential; 3] {
    [
        Credential::sys(0, 0),
        Credential::sys(1234, 4321),
        Credential::None,
    ]
}

async fn root_from(server: &Server, minor: u32, connect: ConnectOptions) -> Result<FileHandle> {
    let options = ClientOptions {
        connect,
        ..ClientOptions::minor(minor)
    };
    Client::connect(server.address(), options)
        .await?
        .root()
        .await
}

async fn ro_refuses_every_change(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().options("ro"), minor).await?;
    let mode = Attributes {
        mode: Some(0o600),
        ..Attributes::default()
    };
    assert_eq!(
        fixture.open("a", "file", Open::write()).await.status(),
        Status::ROFS
    );
    assert_eq!(
        fixture
            .open("b", "new", Open::read().create(0o644))
            .await
            .status(),
        Status::ROFS
    );
    assert_eq!(
        fixture
            .write(&fixture.file, StateId::ANONYMOUS)
            .await
            .status(),
        Status::ROFS
    );
    assert_eq!(
        fixture.client.setattr(&fixture.file, &mode).await.status(),
        Status::ROFS
    );
    assert_eq!(
        fixture
            .client
            .mkdir(&fixture.root, "new", 0o755)
            .await
            .status(),
        Status::ROFS
    );
    assert_eq!(
        fixture.client.remove(&fixture.root, "file").await.status(),
        Status::ROFS
    );
    assert_eq!(
        fixture
            .client
            .rename(&fixture.root, "file", &fixture.root, "new")
            .await
            .status(),
        Status::ROFS
    );
    assert_eq!(
        fixture
            .client
            .link(&fixture.file, &fixture.root, "new")
            .await
            .status(),
        Status::ROFS
    );
    Ok(())
}

async fn ro_allows_reading(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().options("ro"), minor).await?;
    let (_, file) = fixture.open("a", "file", Open::read()).await?;
    assert_eq!(
        fixture
            .client
            .read(&fixture.file, file.stateid, 0, 99)
            .await?
            .data,
        Fixture::TEXT
    );
    let rights = fixture
        .client
        .access(&fixture.file, access::READ | access::MODIFY)
        .await?;
    assert_eq!(rights.access, access::READ);
    Ok(())
}

async fn secure_refuses_a_high_port_and_logs_the_remedy(minor: u32) -> Result<()> {
    let server = Setup::default().options("secure").start();
    assert_eq!(
        root_from(&server, minor, ConnectOptions::default())
            .await
            .status(),
        Status::PERM
    );
    server.wait_for_log("`insecure`");
    Ok(())
}

async fn secure_refuses_a_handle_that_the_client_already_has(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    fixture.server.setup.options = "secure".into();
    fixture.server.restart();
    assert_eq!(
        fixture
            .server
            .client(minor)
            .await
            .read(&fixture.file, StateId::ANONYMOUS, 0, 1)
            .await
            .status(),
        Status::PERM
    );
    Ok(())
}

async fn secure_admits_a_privileged_port(minor: u32) -> Result<()> {
    let server = Setup::default().options("secure").start();
    let connect = ConnectOptions {
        privileged_port: true,
        ..ConnectOptions::default()
    };
    assert_eq!(
        root_from(&server, minor, connect).await.status(),
        Status::OK
    );
    Ok(())
}

async fn only_allowed_addresses_are_admitted(minor: u32) -> Result<()> {
    enter_private_network(&["address add 192.0.2.0/24 dev lo"]);
    let server = Setup::default().flag("--allow", "192.0.2.8/30").start();
    let from = |host| ConnectOptions {
        source: Some(Ipv4Addr::new(192, 0, 2, host).into()),
        ..ConnectOptions::default()
    };
    assert_eq!(
        root_from(&server, minor, from(9)).await.status(),
        Status::OK
    );
    assert_eq!(
        root_from(&server, minor, from(7)).await.status(),
        Status::ACCESS
    );
    server.wait_for_log("--allow 192.0.2.7");
    Ok(())
}

async fn ipv6_is_served(minor: u32) -> Result<()> {
    enter_private_network(&[]);
    let server = Setup {
        listen: (Ipv6Addr::LOCALHOST, 0).into(),
        ..Setup::default()
    }
    .start();
    assert_eq!(
        root_from(&server, minor, ConnectOptions::default())
            .await
            .status(),
        Status::OK
    );
    Ok(())
}

async fn no_root_squash_keeps_every_id(minor: u32) -> Result<()> {
    let owners = owners(minor, "no_root_squash", root_user_and_nobody()).await?;
    assert_eq!(owners, [(0, 0), (1234, 4321), (65534, 65534)]);
    Ok(())
}

async fn root_squash_maps_root_alone(minor: u32) -> Result<()> {
    let owners = owners(minor, "root_squash", root_user_and_nobody()).await?;
    assert_eq!(owners, [(65534, 65534), (1234, 4321), (65534, 65534)]);
    Ok(())
}

async fn all_squash_maps_everyone_to_the_anonymous_ids(minor: u32) -> Result<()> {
    let owners = owners(
        minor,
        "all_squash,anonuid=7,anongid=8",
        root_user_and_nobody(),
    )
    .await?;
    assert_eq!(owners, [(7, 8); 3]);
    Ok(())
}

async fn a_supplementary_group_counts_unless_it_is_squashed(minor: u32) -> Result<()> {
    for (options, expected) in [
        ("no_root_squash", Status::OK),
        ("root_squash", Status::ACCESS),
    ] {
        let fixture = Fixture::with(Setup::privileged().options(options), minor).await?;
        fixture.server.chmod("file", 0o040);
        let member = AuthSys {
            uid: 1234,
            gid: 1234,
            groups: vec![5, 0],
            ..AuthSys::default()
        };
        let member = fixture.client.with_credential(Credential::Sys(member));
        assert_eq!(
            member
                .read(&fixture.file, StateId::ANONYMOUS, 0, 1)
                .await
                .status(),
            expected
        );
        assert_eq!(
            fixture
                .client
                .as_user(1234, 1234)
                .read(&fixture.file, StateId::ANONYMOUS, 0, 1)
                .await
                .status(),
            Status::ACCESS
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_anonymous_id_of_minus_one_is_nobody() -> Result<()> {
    let server = Setup::privileged()
        .options("all_squash,anonuid=-1,anongid=-1")
        .start();
    let client = server.client(1).await;
    client.mkdir(&client.root().await?, "new", 0o755).await?;
    let made = fs::metadata(server.path("new")).unwrap();
    assert_eq!((made.uid(), made.gid()), (65534, 65534));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_link_local_client_is_admitted_only_on_its_interface() -> Result<()> {
    enter_private_network(&[
        "address add fe80::1/64 dev lo nodad",
        "link add other type veth",
    ]);
    let setup = Setup {
        listen: (Ipv6Addr::UNSPECIFIED, 0).into(),
        ..Setup::privileged()
    };
    let mut server = setup.exports("").start();
    let address = SocketAddrV6::new("fe80::1".parse().unwrap(), server.address().port(), 0, 1);
    for (interface, expected) in [
        ("lo", Status::OK),
        ("other", Status::ACCESS),
        ("absent", Status::ACCESS),
    ] {
        server.reload(&format!("$ fe80::1%{interface}(insecure)"));
        let client = Client::connect(address.into(), ClientOptions::minor(1)).await;
        assert_eq!(client.status(), expected, "{interface}");
    }
    Ok(())
}
