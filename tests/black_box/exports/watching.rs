//! `--watch-exports`, with files that change as OpenZFS changes its own.

use std::fs;
use std::path::{Path, PathBuf};

use nfs4_client::Result;
use nfs4_tests::{Server, Setup, ask, eventually, listing, nfs4d, output_of};
use serde_json::json;

/// A server with no exports, and its `exports.d`, which does not exist yet.
fn watching() -> (Server, PathBuf) {
    let setup = Setup::privileged().exports("").switch("--watch-exports");
    let server = setup.start();
    let directory = server.write_exports("").with_extension("d");
    (server, directory)
}

/// ZFS makes a lock file and a temporary one, and renames that.
fn write_as_zfs(directory: &Path, lines: &str) {
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join("zfs.exports.lock"), "").unwrap();
    let temporary = directory.join("zfs.exports.Ab3dE9xZ");
    fs::write(&temporary, format!("# Not to be edited.\n\n{lines}")).unwrap();
    fs::rename(temporary, directory.join("zfs.exports")).unwrap();
}

/// Without `mountpoint`, which ZFS adds too.
fn share(server: &Server, name: &str) -> String {
    server.make_directories(name);
    let path = server.path(name).display().to_string();
    let path = path.replace(' ', r"\040");
    format!("{path} *(sec=sys,rw,no_subtree_check,crossmnt)\n")
}

async fn until_exported(server: &Server, names: &[&str]) -> Result<()> {
    let paths = json!(Vec::from_iter(names.iter().map(|it| server.path(it))));
    let are_served = async || Ok(listing(server, "status")["exports"] == paths);
    eventually("the exports", are_served).await
}

#[tokio::test]
async fn each_change_in_the_directory_takes_effect() -> Result<()> {
    let (server, directory) = watching();
    let (first, second) = (share(&server, "a"), share(&server, "b c"));
    write_as_zfs(&directory, &first);
    until_exported(&server, &["a"]).await?;

    write_as_zfs(&directory, "/d *(fsuid=1)\n");
    server.wait_for_log("the old exports stay in force");
    until_exported(&server, &["a"]).await?;

    write_as_zfs(&directory, &(first + &second));
    until_exported(&server, &["a", "b c"]).await?;
    assert_eq!(ask(&server, &["upgrade"]).0, 0);
    write_as_zfs(&directory, "");
    until_exported(&server, &[]).await
}

#[tokio::test]
async fn a_missing_exports_file_ends_no_export_and_the_reload_is_tried_again() -> Result<()> {
    let (server, directory) = watching();
    fs::remove_file(directory.with_extension("")).unwrap();
    write_as_zfs(&directory, &share(&server, "a"));
    server.wait_for_log("No such file any more");
    for command in ["reload", "upgrade"] {
        let (code, _, errors) = ask(&server, &[command]);
        assert!(code == 1 && errors.contains("restore it"), "{errors}");
    }
    server.write_exports("");
    until_exported(&server, &["a"]).await
}

#[tokio::test]
async fn a_file_that_is_half_written_is_not_applied() -> Result<()> {
    let (server, directory) = watching();
    let [a, b, c] = ["a", "b", "c"].map(|name| share(&server, name));
    write_as_zfs(&directory, &format!("{a}{b}"));
    until_exported(&server, &["a", "b"]).await?;
    let file = directory.join("zfs.exports");
    let whole = fs::read_to_string(&file).unwrap();
    let bare_path = c.split(' ').next().unwrap();
    for part in [a, format!("{whole}{bare_path}")] {
        fs::write(&file, part).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    }
    fs::write(&file, whole + &c).unwrap();
    until_exported(&server, &["a", "b", "c"]).await?;
    assert!(server.log().matches("reloaded").count() <= 2);
    Ok(())
}

#[test]
fn what_sharenfs_writes_is_read_without_a_warning() {
    let home = tempfile::tempdir().unwrap();
    let check = || {
        output_of(
            nfs4d()
                .args(["check", "--exports", "exports"])
                .current_dir(&home),
        )
    };
    assert!(check().2.contains("No such file"));

    let common = "no_subtree_check,mountpoint";
    let entries = [
        ("*", "sec=sys,rw", "crossmnt,no_root_squash"),
        ("10.0.0.0/24", "sec=sys,rw", "no_root_squash,async,insecure"),
        (
            "fd00::/64",
            "sec=sys,ro",
            "root_squash,anonuid=1000,anongid=-2",
        ),
        (
            "fd00::1",
            "sec=sys:none,ro",
            "all_squash,no_acl,nohide,no_wdelay",
        ),
        (
            "*.example.org",
            "sec=sys,ro",
            "insecure_locks,no_auth_nlm,mp,fsid=7",
        ),
    ];
    let line = |(client, access, more)| format!("/ {client}({access},{common},{more})\n");
    write_as_zfs(&home.path().join("exports.d"), &entries.map(line).concat());
    let (_, table, findings) = check();
    assert_eq!(table.lines().count(), entries.len(), "{findings}");
    // These two depend on the machine, and not on how the file is written.
    let is_of_the_machine =
        |it: &str| it.contains("asks for Kerberos") || it.contains("cannot write /;");
    assert!(findings.lines().all(is_of_the_machine), "{findings}");
}
