//! Negotiating a security flavor, and exports that ask for one which the server cannot offer.

use nfs4_client::{Outcome, Result, op};
use nfs4_tests::{Setup, in_every_minor, nfs4d, run_to_exit, serve, walk};
use nfs4_wire::rpc::{AuthFlavor, Credential};
use nfs4_wire::{Op, SecInfoArgs, SecInfoResult, SecurityFlavor, Status, attr};

in_every_minor!(a_wrong_flavor_gets_wrongsec_and_secinfo_names_the_right_one);

/// The one line with which a start fails.
pub fn refusal(arguments: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let start = [
        "serve",
        ".",
        "--listen",
        "127.0.0.1:0",
        "--state-dir",
        "state",
    ];
    let output = run_to_exit(
        nfs4d()
            .current_dir(home.path())
            .env("KRB5_KTNAME", "absent")
            .args(start)
            .args(arguments),
    );
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && errors.lines().count() == 1,
        "{errors}"
    );
    errors
}

#[test]
fn a_flavor_that_cannot_be_offered_stops_the_start() {
    assert!(
        refusal(&["-o", "sec=krb5p,rw,sec=sys,ro"])
            .contains("asks for Kerberos, which cannot be had")
    );
    assert!(refusal(&["--keytab", "absent"]).contains("keytab"));
    assert!(refusal(&["-o", "xprtsec=tls:mtls"]).contains("--tls-cert"));
    assert!(
        refusal(&["--tls-cert", "absent.pem", "--tls-key", "absent.key"]).contains("absent.pem")
    );
}

#[tokio::test]
async fn a_reload_that_needs_missing_tls_keeps_the_old_table() -> Result<()> {
    let mut server = Setup::default().exports("$ *(insecure,fsid=0)").start();
    server.reload("$ *(insecure,fsid=0,xprtsec=tls)");
    server.wait_for_log("--tls-cert and --tls-key; the old exports stay in force");
    server.client(1).await.root().await.map(drop)
}

async fn a_wrong_flavor_gets_wrongsec_and_secinfo_names_the_right_one(minor: u32) -> Result<()> {
    let server = serve(
        &["open", "other/inside"],
        "$/open *(insecure)\n$/other *(insecure,sec=none)",
    );
    let client = server.client(minor).await;
    let top = walk(&server, &client, "").await?;
    assert_eq!(
        client.lookup(&top, "other").await.status(),
        Status::WRONGSEC
    );
    let secinfo = async |directory, name: &'static str| {
        let reply = client
            .run([
                op::put_fh(directory),
                SecInfoArgs { name: name.into() }.into(),
            ])
            .await?;
        Result::<_>::Ok(reply.get::<SecInfoResult>()?.flavors.clone())
    };
    let none = [SecurityFlavor::Plain(AuthFlavor::NONE)];
    assert_eq!(secinfo(&top, "other").await?, none);
    let listed = client
        .readdir(&top, &[attr::RDATTR_ERROR, attr::FILEHANDLE])
        .await?;
    assert_eq!(listed.len(), 2);
    for entry in listed {
        assert_eq!(entry.attributes.filehandle.is_some(), entry.name == "open");
    }

    let other = client
        .with_credential(Credential::None)
        .lookup(&top, "other")
        .await?;
    assert_eq!(
        client.getattr(&other, &[attr::SIZE]).await.status(),
        Status::WRONGSEC
    );
    for name in ["inside", "absent"] {
        assert_eq!(client.lookup(&other, name).await.status(), Status::WRONGSEC);
        assert_eq!(secinfo(&other, name).await?, none);
    }
    let sneaking = [
        op::put_fh(&other),
        SecInfoArgs {
            name: "inside".into(),
        }
        .into(),
        Op::GetFh,
    ];
    assert_ne!(client.run(sneaking).await.status(), Status::OK);
    Ok(())
}
