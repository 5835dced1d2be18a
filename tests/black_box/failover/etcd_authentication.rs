//! etcd's TLS and authentication.

use std::fs;

use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::CertificateAuthority;
use tokio::time::sleep;

use super::etcd::{Authentication, FIRST_HOST};
use super::group::{ETCD_TIMEOUT, Group, SERVICE};

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

/// A new client's first OPEN makes the server write to etcd.
async fn admit_a_client(name: &str) -> Result<()> {
    let client = Client::connect(SERVICE, ClientOptions::minor(1)).await?;
    client
        .create_file(&client.root().await?, name, 0o644)
        .await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs root, etcd and OpenSSL"]
async fn etcd_and_its_clients_check_each_others_certificates() -> Result<()> {
    let (authority, stranger) = (
        CertificateAuthority::create(),
        CertificateAuthority::create(),
    );
    authority.issue_for("etcd", 1, &format!("10.0.2.{FIRST_HOST}"));
    let [ca, etcd, client] = ["ca.pem", "etcd", "client"].map(|name| authority.path(name));
    let authentication = Authentication {
        is_encrypted: true,
        etcd_flags: words(&format!(
            "--client-cert-auth --trusted-ca-file {ca} --cert-file {etcd}.pem --key-file {etcd}.key"
        )),
        etcdctl_flags: words(&format!(
            "--cacert {ca} --cert {client}.pem --key {client}.key"
        )),
    };
    let mut group = Group::new(1, authentication);
    let [a, b] = &mut group.machines;
    let certificate = format!("--etcd-cert {client}.pem --etcd-key {client}.key");
    let plain = a.arguments.clone();
    let with = |flags: String| [plain.clone(), words(&flags)].concat();

    a.arguments = with(format!(
        "--etcd-ca {} {certificate}",
        stranger.path("ca.pem")
    ));
    b.arguments = with(format!("--etcd-ca {ca}"));
    a.start();
    b.start();
    a.until_logged("invalid peer certificate").await;
    b.until_logged("cannot reach etcd").await;
    a.stop().await;

    a.arguments = with(format!("--etcd-ca {ca} {certificate}"));
    a.start();
    a.until_serving().await;
    admit_a_client("file").await
}

#[tokio::test]
#[ignore = "needs root, etcd and OpenSSL"]
async fn a_user_with_rights_to_the_groups_prefix_outlasts_its_tokens() -> Result<()> {
    let keys = CertificateAuthority::create();
    let (public, private) = (keys.path("server.pem"), keys.path("server.key"));
    let token = format!("jwt,pub-key={public},priv-key={private},sign-method=ES256,ttl=3s");
    let authentication = Authentication {
        etcd_flags: words(&format!("--bcrypt-cost 4 --auth-token {token}")),
        ..Authentication::default()
    };
    let mut group = Group::new(1, authentication);
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add nfs:secret",
        "role add homes",
        "role grant-permission homes --prefix readwrite /nfs4d/homes/",
        "user grant-role nfs homes",
        "auth enable",
    ] {
        group.etcd.etcdctl(command);
    }
    let password = group.path("password");
    let a = &mut group.machines[0];
    assert!(a.refusal().await.contains("etcd refuses"));
    let login = format!(
        "--etcd-user nfs --etcd-password-file {}",
        password.display()
    );
    a.arguments.extend(words(&login));
    fs::write(&password, "wrong\n").unwrap();
    assert!(a.refusal().await.contains("authentication failed"));

    fs::write(&password, "secret\n").unwrap();
    a.start();
    a.until_serving().await;
    let server = a.server_pid();
    sleep(ETCD_TIMEOUT * 2).await;
    admit_a_client("after the tokens have expired").await?;
    group.etcd.etcdctl("--user root:root role add other");
    admit_a_client("after a change of roles has outdated them").await?;
    assert_eq!(a.server_pid(), server);
    Ok(())
}
