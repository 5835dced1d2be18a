//! Revocation lists, and certificates of version 1.

use std::fs;

use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{CertificateAuthority, Server, TlsTunnel, ask, eventually};

use super::flavors::refusal;
use super::tls::connect;

fn serve(authority: &CertificateAuthority) -> Server {
    let setup = authority.setup().options("xprtsec=mtls");
    setup.flag("--tls-crl", &authority.path("crl.pem")).start()
}

async fn connect_as(
    name: &str,
    server: &Server,
    authority: &CertificateAuthority,
) -> Result<Client> {
    connect(server, authority, &authority.presenting(name)).await
}

#[track_caller]
fn reload(server: &Server) {
    let (code, _, errors) = ask(server, &["reload"]);
    assert_eq!(code, 0, "{errors}");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_revoked_machine_loses_its_connection_and_gets_no_other() -> Result<()> {
    let authority = CertificateAuthority::create();
    // Authorities that are made by hand often share a serial number with a client.
    authority.run_openssl("req -x509 -key ca.key -subj /CN=authority -set_serial 1 -out ca.pem");
    authority.issue("lost", 1);
    let sign = "x509 -req -in request -copy_extensions copy -CA ca.pem -CAkey ca.key";
    authority.run_openssl(&format!("{sign} -set_serial 1 -out lost.pem"));
    authority.write_revocation_list(&[]);
    let server = serve(&authority);
    let session = authority.path("session");
    let saving = [
        authority.presenting("lost"),
        vec!["-sess_out".into(), session.clone()],
    ];
    let lost = connect(&server, &authority, &saving.concat()).await?;
    let good = connect_as("client", &server, &authority).await?;
    lost.root().await?;
    // It was given no ticket to resume with.
    assert!(fs::read(session).unwrap_or_default().is_empty());

    authority.revoke("lost");
    authority.write_revocation_list(&[]);
    authority.run_openssl("crl -in crl.pem -outform DER -out crl.der");
    fs::rename(authority.path("crl.der"), authority.path("crl.pem")).unwrap();
    reload(&server);
    assert!(server.log().contains("its certificate is revoked"));
    assert!(lost.root().await.is_err());
    assert!(connect_as("lost", &server, &authority).await.is_err());
    good.root().await?;

    assert_eq!(ask(&server, &["upgrade"]).0, 0);
    assert!(connect_as("lost", &server, &authority).await.is_err());
    connect_as("client", &server, &authority).await.map(drop)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_handshake_that_spans_the_reload_is_judged_by_the_new_list() -> Result<()> {
    let authority = CertificateAuthority::create();
    authority.issue("lost", 1);
    authority.write_revocation_list(&[]);
    let server = serve(&authority);
    // Each has had its probe answered, and goes on only when a client connects to it.
    let open = |name| TlsTunnel::open(server.address(), &authority, &authority.presenting(name));
    let (lost, good) = (open("lost"), open("client"));
    authority.revoke("lost");
    authority.write_revocation_list(&[]);
    reload(&server);
    assert!(
        Client::connect(lost.address, ClientOptions::minor(1))
            .await
            .is_err()
    );
    server.wait_for_log("its certificate is revoked");
    Client::connect(good.address, ClientOptions::minor(1))
        .await
        .map(drop)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_bad_list_is_named_and_the_old_one_stays_in_force() -> Result<()> {
    let (authority, namesake) = (
        CertificateAuthority::create(),
        CertificateAuthority::create(),
    );
    let list_by = |authority: &CertificateAuthority, arguments: &[&str]| {
        authority.write_revocation_list(arguments);
        fs::read(authority.path("crl.pem")).unwrap()
    };
    let empty = list_by(&authority, &[]);
    let version_1 = list_by(&authority, &["-name", "unnumbered"]);
    let forged = list_by(&namesake, &[]);
    namesake.run_openssl("req -x509 -key ca.key -subj /CN=stranger -out ca.pem");
    let foreign = list_by(&namesake, &[]);
    authority.issue("lost", 1);
    authority.revoke("lost");
    let current = list_by(&authority, &[]);
    authority.run_openssl("crl -in crl.pem -outform DER -out crl.der");
    let der = fs::read(authority.path("crl.der")).unwrap();
    let server = serve(&authority);

    let fails = |phrase: &str| {
        let (code, _, errors) = ask(&server, &["reload"]);
        assert_eq!((code, errors.lines().count()), (1, 1), "{phrase}: {errors}");
        assert!(
            errors.contains("crl.pem: ") && errors.contains(phrase),
            "{errors}"
        );
    };
    for (contents, phrase) in [
        (version_1, "set `crlnumber`"),
        (forged, "is not signed by the authority of that name"),
        (foreign, "from `stranger`, which is not in --tls-ca"),
        (
            [&empty[..], &current].concat(),
            "two lists from `authority`",
        ),
        ([&empty[..], &current[..100]].concat(), "damaged"),
        (der[..der.len() - 1].into(), "damaged"),
        (
            fs::read(authority.path("ca.pem")).unwrap(),
            "no revocation list",
        ),
        (Vec::new(), "no revocation list"),
    ] {
        fs::write(authority.path("crl.pem"), contents).unwrap();
        fails(phrase);
    }
    let files = ["server.pem", "server.key", "ca.pem", "crl.pem"].map(|it| authority.path(it));
    let [cert, key, ca, crl] = files.each_ref().map(String::as_str);
    let flags = [
        "--tls-cert",
        cert,
        "--tls-key",
        key,
        "--tls-ca",
        ca,
        "--tls-crl",
        crl,
    ];
    assert!(refusal(&flags).contains("no revocation list"));
    fs::write(crl, current).unwrap();
    let both = [ca, &namesake.path("ca.pem")].map(|it| fs::read(it).unwrap());
    fs::write(ca, both.concat()).unwrap();
    fails("no list from `stranger`");

    assert!(connect_as("lost", &server, &authority).await.is_err());
    connect_as("client", &server, &authority).await.map(drop)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_list_that_expires_in_use_admits_nobody_until_it_is_renewed() -> Result<()> {
    let authority = CertificateAuthority::create();
    authority.write_revocation_list(&[]);
    let server = serve(&authority);
    authority.write_revocation_list(&["-crlsec", "2"]);
    reload(&server);
    let is_refused = async || {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        Ok(connect_as("client", &server, &authority).await.is_err())
    };
    eventually("a refusal", is_refused).await?;
    server.wait_for_log("the list in --tls-crl has expired");
    authority.write_revocation_list(&[]);
    reload(&server);
    connect_as("client", &server, &authority).await.map(drop)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn neither_an_expired_list_nor_bad_exports_keep_a_revocation_from_working() -> Result<()> {
    let authority = CertificateAuthority::create();
    authority.issue("lost", 1);
    authority.write_revocation_list(&[]);
    let setup = authority
        .setup()
        .flag("--tls-crl", &authority.path("crl.pem"));
    let mut server = with_metrics(setup.exports("$ *(insecure,fsid=0)")).start();
    let lost = connect_as("lost", &server, &authority).await?;
    let good = connect_as("client", &server, &authority).await?;

    authority.revoke("lost");
    let list_until = |end| {
        let dates = ["-crl_lastupdate", "20200101000000Z", "-crl_nextupdate", end];
        authority.write_revocation_list(&dates);
    };
    list_until("20200201000000Z");
    server.write_exports("$ *(bogus)");
    assert_eq!(ask(&server, &["reload"]).0, 1);
    assert!(lost.root().await.is_err());
    good.root().await?;

    server.restart();
    let expired = "expired at 2020-02-01T00:00:00Z";
    let ((code, _, errors), (status, health)) =
        (ask(&server, &["reload"]), get(&server, "/healthz"));
    assert!(code == 0 && errors.contains(expired), "{errors}");
    assert!(status == 200 && health.contains(expired), "{health}");
    assert!(connect_as("client", &server, &authority).await.is_err());

    let soon = ["-crl_lastupdate", "20200101000000Z", "-crldays", "2"];
    authority.write_revocation_list(&soon);
    assert!(ask(&server, &["reload"]).2.contains("expires at"));
    connect_as("client", &server, &authority).await.map(drop)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn an_intermediate_authority_needs_a_list_and_can_be_revoked() -> Result<()> {
    let (root, lower) = (
        CertificateAuthority::create(),
        CertificateAuthority::create(),
    );
    lower.run_openssl(&format!(
        "req -x509 -key ca.key -subj /CN=lower -CA {} -CAkey {} -out ca.pem",
        root.path("ca.pem"),
        root.path("ca.key")
    ));
    lower.issue("client", 1);
    [&root, &lower]
        .iter()
        .for_each(|it| it.write_revocation_list(&[]));
    let server = serve(&root);
    let chain = [
        lower.presenting("client"),
        vec!["-cert_chain".into(), lower.path("ca.pem")],
    ]
    .concat();
    assert!(connect(&server, &root, &chain).await.is_err());
    server.wait_for_log("no list in --tls-crl covers its certificate");

    let append = |name| {
        let both = [&root, &lower].map(|it| fs::read(it.path(name)).unwrap());
        fs::write(root.path(name), both.concat()).unwrap();
    };
    ["ca.pem", "crl.pem"].into_iter().for_each(append);
    reload(&server);
    connect(&server, &root, &chain).await?;

    fs::copy(lower.path("ca.pem"), root.path("lower.pem")).unwrap();
    root.revoke("lower");
    root.write_revocation_list(&[]);
    append("crl.pem");
    assert!(
        ask(&server, &["reload"])
            .2
            .contains("it revokes the authority `lower`")
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_certificate_of_version_1_gets_advice() -> Result<()> {
    let authority = CertificateAuthority::create();
    let sign = "x509 -req -in request -CA ca.pem -CAkey ca.key -out old.pem";
    authority.run_openssl("req -new -key client.key -subj /CN=old -out request");
    authority.run_openssl(sign);
    fs::copy(authority.path("client.key"), authority.path("old.key")).unwrap();
    let (cert, key) = (authority.path("old.pem"), authority.path("old.key"));
    let errors = refusal(&["--tls-cert", &cert, "--tls-key", &key]);
    assert!(
        errors.contains("old.pem: it is of X.509 version 1"),
        "{errors}"
    );

    let server = authority.setup().options("xprtsec=mtls").start();
    assert!(connect_as("old", &server, &authority).await.is_err());
    server.wait_for_log("is of X.509 version 1; for version 3");
    let log = server.log();
    let (extension, _) = log
        .split_once("<(echo ")
        .unwrap()
        .1
        .split_once(')')
        .unwrap();
    fs::write(authority.path("extension"), extension).unwrap();
    authority.run_openssl(&format!("{sign} -extfile extension"));
    connect_as("old", &server, &authority).await?;

    authority.run_openssl("req -new -key ca.key -subj /CN=authority -out request");
    authority.run_openssl("x509 -req -in request -key ca.key -out ca.pem");
    reload(&server);
    server.wait_for_log("the authority `authority`, whose certificate is of X.509 version 1");
    Ok(())
}
