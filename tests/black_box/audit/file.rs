//! The file is private, and loses no line to a rotation, an upgrade or a stop.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nfs4_client::Result;
use nfs4_tests::{Installation, Server, Setup, ask, eventually};
use nix::sys::signal::{Signal, kill};

use super::{AuditFile, names_in};

async fn make(server: &Server, name: &str) -> Result<()> {
    let client = server.client(0).await;
    client
        .mkdir(&client.root().await?, name, 0o755)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_reload_and_sighup_reopen_it_even_with_bad_exports() -> Result<()> {
    let log = AuditFile::new();
    let table = "$ 127.0.0.1(rw,async,insecure,no_root_squash,fsid=0)";
    let mut server = log.flag(Setup::default()).exports(table).start();
    let [first, second] = ["1", "2"].map(|it| log.path.with_extension(it));
    let is_reopened = async || Ok(log.path.exists());
    make(&server, "a").await?;
    fs::rename(&log.path, &first).unwrap();
    assert_eq!(ask(&server, &["reload"]).0, 0);
    eventually("a new file", is_reopened).await?;
    make(&server, "b").await?;
    fs::rename(&log.path, &second).unwrap();
    server.write_exports("$ 127.0.0.1(nonsense)");
    kill(server.pid(), Signal::SIGHUP).unwrap();
    eventually("a new file", is_reopened).await?;
    make(&server, "c").await?;
    assert!(server.stop().success());
    for (file, name) in [(&first, "a"), (&second, "b"), (&log.path, "c")] {
        assert_eq!(names_in(file), [name]);
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    }
    Ok(())
}

#[tokio::test]
async fn the_old_file_stays_in_use_if_the_path_cannot_be_opened() -> Result<()> {
    let (log, installation) = (AuditFile::new(), Installation::create());
    let mut server = log.flag(installation.setup()).start();
    let old = log.path.with_extension("1");
    fs::rename(&log.path, &old).unwrap();
    fs::create_dir(&log.path).unwrap();
    let complaint = format!("cannot open the audit log {}: ", log.path.display());
    for (command, expected) in [("reload", 0), ("upgrade", 1)] {
        let (code, _, errors) = ask(&server, &[command]);
        assert!(code == expected && errors.contains(&complaint), "{errors}");
        assert_eq!(errors.lines().count(), 1, "{errors}");
    }
    make(&server, "a").await?;
    assert!(server.stop().success());
    assert_eq!(names_in(&old), ["a"]);

    let before = server.log().len();
    let errors = server.launch().unwrap_err().split_off(before);
    assert!(
        errors.starts_with(&format!("nfs4d: {complaint}")),
        "{errors}"
    );
    assert_eq!(errors.lines().count(), 1, "{errors}");
    Ok(())
}

#[tokio::test]
async fn it_is_appended_to_through_an_upgrade_and_after_a_torn_line() -> Result<()> {
    let (log, installation) = (AuditFile::new(), Installation::create());
    fs::write(&log.path, r#"{"path":"/earlier"}"#).unwrap();
    let mut server = log.flag(installation.setup()).start();
    make(&server, "a").await?;
    let (code, _, errors) = ask(&server, &["upgrade"]);
    assert_eq!(code, 0, "{errors}");
    make(&server, "b").await?;
    assert!(server.stop().success());
    assert_eq!(names_in(&log.path), ["earlier", "a", "b"]);
    Ok(())
}
