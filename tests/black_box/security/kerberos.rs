//! RPCSEC_GSS, with a real KDC.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use bytes::Bytes;
use nfs4_client::{Client, ClientOptions, Connection, Error, Outcome, Result, op};
use nfs4_tests::rpc::marked;
use nfs4_tests::{GssTunnel, Realm, eventually, relay};
use nfs4_wire::rpc::{AuthStatus, Credential, Rejection};
use nfs4_wire::*;
use parking_lot::Mutex;

fn tunnel(realm: &Realm, server: SocketAddr, principal: &str, flavour: &str) -> GssTunnel {
    realm.tunnel(env!("CARGO_BIN_EXE_gss-tunnel"), server, principal, flavour)
}

async fn connect(tunnel: &GssTunnel, minor: u32) -> Result<Client> {
    Client::connect(tunnel.address, ClientOptions::minor(minor)).await
}

fn holds(message: &[u8], text: &[u8]) -> Option<usize> {
    message
        .windows(text.len())
        .position(|window| window == text)
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_principal_is_its_local_user_or_anonymous() -> Result<()> {
    let realm = Realm::start();
    let server = realm.setup().options("secure,sec=krb5:krb5i:krb5p").start();
    for (minor, (principal, flavour, uid)) in (0..3).cycle().zip([
        ("daemon", "krb5", 1),
        ("bin", "krb5i", 2),
        ("stranger", "krb5p", 65534),
        ("root/admin", "krb5p", 65534),
    ]) {
        let tunnel = tunnel(&realm, server.address(), principal, flavour);
        let (client, name) = (connect(&tunnel, minor).await?, principal.replace('/', "-"));
        client.mkdir(&client.root().await?, &name, 0o700).await?;
        assert_eq!(server.path(name).metadata().unwrap().uid(), uid);
    }

    let tunnel = tunnel(&realm, server.address(), "daemon", "krb5");
    let client = connect(&tunnel, 1).await?;
    std::os::unix::fs::chown(server.path("stranger"), Some(4242), None).unwrap();
    let listed = client
        .readdir(&client.root().await?, &[attr::OWNER])
        .await?;
    let owner = |name: &str| {
        listed
            .iter()
            .find(|entry| entry.name == name)
            .unwrap()
            .attributes
            .owner
            .clone()
            .unwrap()
    };
    assert_eq!(
        [owner("bin"), owner("daemon"), owner("stranger")],
        ["bin@example.test", "daemon@example.test", "4242"]
    );
    assert_eq!(
        client
            .mkdir(&client.lookup_path("bin").await?, "no", 0o700)
            .await
            .status(),
        Status::ACCESS
    );
    assert_eq!(
        server.client(1).await.root().await.status(),
        Status::WRONGSEC
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_audit_log_names_the_principal() -> Result<()> {
    let (realm, log) = (Realm::start(), crate::audit::AuditFile::new());
    let server = log.flag(realm.setup().options("sec=krb5:sys")).start();
    let tunnel = tunnel(&realm, server.address(), "daemon", "krb5");
    let client = connect(&tunnel, 1).await?;
    client.mkdir(&client.root().await?, "made", 0o700).await?;
    let line = &log.lines(&server).await?[0];
    let principal = line["principal"].as_str().unwrap();
    assert!(
        principal.starts_with("daemon@") && line["uid"] == 1,
        "{line}"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn each_flavour_has_its_terms_and_secinfo_lists_them() -> Result<()> {
    let realm = Realm::start();
    let server = realm
        .setup()
        .options("sec=krb5p,rw,sec=krb5i:sys,ro")
        .start();
    for (flavour, status) in [
        ("krb5", Status::WRONGSEC),
        ("krb5i", Status::ROFS),
        ("krb5p", Status::OK),
    ] {
        let tunnel = tunnel(&realm, server.address(), "daemon", flavour);
        let client = connect(&tunnel, 1).await?;
        assert_eq!(
            client
                .run([
                    Op::PutRootFh,
                    op::create("made", CreateKind::Directory, op::mode(0o700))
                ])
                .await
                .status(),
            status
        );
        let reply = client
            .run([
                Op::PutRootFh,
                SecInfoNoNameArgs {
                    style: SecInfoStyle::CURRENT_FH,
                }
                .into(),
            ])
            .await?;
        let service = |flavor: &SecurityFlavor| match flavor {
            SecurityFlavor::Gss(mechanism) => mechanism.service,
            SecurityFlavor::Plain(_) => 0,
        };
        assert_eq!(
            reply
                .get::<SecInfoNoNameResult>()?
                .flavors
                .iter()
                .map(service)
                .collect::<Vec<_>>(),
            [3, 2, 0]
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_replayed_or_altered_call_has_no_effect() -> Result<()> {
    let realm = Realm::start();
    let server = realm.setup().options("sec=krb5i").start();
    let captured = Arc::new(Mutex::new(Bytes::new()));
    let kept = Arc::clone(&captured);
    let tap = relay::start(server.address(), move |message, _| {
        let mut bytes = message.to_vec();
        if let Some(at) = holds(&message, b"altered body") {
            bytes[at] = b'A';
        } else if holds(&message, b"altered header").is_some() {
            // The last byte of the sequence number.
            bytes[43] ^= 0x40;
        } else if holds(&message, b"replayed").is_some() {
            *kept.lock() = message;
        }
        marked(&bytes)
    });
    let tunnel = tunnel(&realm, tap, "daemon", "krb5i");
    let client = connect(&tunnel, 0).await?;
    let root = client.root().await?;
    for (name, rejection) in [
        ("altered body", Rejection::GarbageArgs),
        (
            "altered header",
            Rejection::Auth(AuthStatus::GSS_CREDPROBLEM),
        ),
    ] {
        assert!(
            matches!(client.mkdir(&root, name, 0o700).await, Err(Error::Rejected(it)) if it == rejection)
        );
    }

    client.mkdir(&root, "replayed", 0o700).await?;
    fs::remove_dir(server.path("replayed")).unwrap();
    let intruder = Connection::connect(server.address()).await?;
    intruder.send_record(captured.lock().clone());
    intruder.null().await?;
    let renew = CompoundArgs::new(
        0,
        vec![
            RenewArgs {
                client_id: client.client_id(),
            }
            .into(),
        ],
    );
    assert_eq!(
        intruder.compound(&Credential::None, &renew).await?.status,
        Status::ACCESS
    );
    server.wait_for_log("dropped a replayed call");
    assert_eq!(fs::read_dir(server.path("")).unwrap().count(), 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_sequence_number_that_is_too_high_fails_only_its_call() -> Result<()> {
    let realm = Realm::start();
    let server = realm.setup().options("sec=krb5").start();
    let tunnel = tunnel(&realm, server.address(), "daemon", "krb5");
    let client = connect(&tunnel, 0).await?;
    let (root, name) = (client.root().await?, GssTunnel::NUMBERED_TOO_HIGH);
    let expected = Rejection::Auth(AuthStatus::GSS_CTXPROBLEM);
    let made = client.mkdir(&root, name, 0o700).await;
    assert!(matches!(made, Err(Error::Rejected(it)) if it == expected));
    assert!(!server.path(name).exists());
    client.mkdir(&root, "next", 0o700).await.map(drop)
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_context_ends_with_its_ticket() -> Result<()> {
    let realm = Realm::start();
    realm.administer(&["modprinc", "-maxlife", "5 seconds", "daemon"]);
    let server = realm.setup().options("sec=krb5").start();
    let tunnel = tunnel(&realm, server.address(), "daemon", "krb5");
    let client = connect(&tunnel, 0).await?;
    eventually("the context's end", async || match client.root().await {
        Err(Error::Rejected(Rejection::Auth(
            AuthStatus::GSS_CTXPROBLEM | AuthStatus::GSS_CREDPROBLEM,
        ))) => Ok(true),
        other => other.map(|_| false),
    })
    .await
}

async fn send(address: SocketAddr, op: impl Into<Op>) -> Result<CompoundResult> {
    Connection::connect(address)
        .await?
        .compound(
            &Credential::sys(0, 0),
            &CompoundArgs::new(1, vec![op.into()]),
        )
        .await
}

#[tokio::test]
#[ignore = "needs root"]
async fn only_the_machine_credential_manages_its_client() -> Result<()> {
    let realm = Realm::start();
    let server = realm.setup().options("sec=krb5:krb5i:sys").start();
    let [own, unsigned, other] = [("daemon", "krb5i"), ("daemon", "krb5"), ("bin", "krb5i")]
        .map(|(principal, flavour)| tunnel(&realm, server.address(), principal, flavour));
    let exchange = ExchangeIdArgs {
        client: ClientOwner {
            verifier: [0; 8],
            id: "machine".into(),
        },
        flags: 0,
        state_protect: StateProtectArgs::MachineCredential(StateProtectOps::default()),
        implementation: None,
    };
    assert_eq!(
        send(unsigned.address, exchange.clone()).await?.status,
        Status::INVAL
    );
    let Some(OpResult::ExchangeId(client)) =
        send(own.address, exchange.clone()).await?.results.pop()
    else {
        panic!("no client")
    };
    assert!(matches!(
        client.state_protect,
        StateProtectResult::MachineCredential(_)
    ));

    let channel = ClientOptions::minor(1).fore_channel;
    let create = CreateSessionArgs {
        client_id: client.client_id,
        sequence_id: client.sequence_id,
        flags: 0,
        fore_channel: channel,
        back_channel: channel,
        callback_program: 0,
        callback_security: Vec::new(),
    };
    let Some(OpResult::CreateSession(session)) =
        send(own.address, create.clone()).await?.results.pop()
    else {
        panic!("no session")
    };
    let session_id = session.session_id;
    let bind = BindConnToSessionArgs {
        session_id,
        direction: ChannelDirection::FORE,
        use_rdma: false,
    };
    let managing: [Op; 4] = [
        create.into(),
        bind.clone().into(),
        DestroySessionArgs { session_id }.into(),
        DestroyClientIdArgs {
            client_id: client.client_id,
        }
        .into(),
    ];
    for intruder in [unsigned.address, other.address, server.address()] {
        for op in &managing {
            assert_eq!(send(intruder, op.clone()).await?.status, Status::WRONG_CRED);
        }
    }
    let mut restarted = exchange.clone();
    (restarted.client.verifier, restarted.state_protect) = ([1; 8], StateProtectArgs::None);
    assert_eq!(
        send(unsigned.address, restarted).await?.status,
        Status::PERM
    );
    assert_eq!(
        send(other.address, exchange).await?.status,
        Status::CLID_INUSE
    );
    let sequence = SequenceArgs {
        session_id,
        sequence_id: 1,
        slot: 0,
        highest_slot: 0,
        cache_this: false,
    };
    assert_eq!(
        send(own.address, sequence).await?.status,
        Status::CONN_NOT_BOUND_TO_SESSION
    );
    assert_eq!(send(own.address, bind).await?.status, Status::OK);
    Ok(())
}
