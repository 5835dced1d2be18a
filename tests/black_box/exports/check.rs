//! `nfs4d check` refuses what `serve` would refuse or skip.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nfs4_tests::{
    Disk, FileSystem, Installation, Server, Setup, Storage, StorageKind, ask, nfs4d, output_of,
};
use nix::unistd::{getegid, geteuid};
use tempfile::TempDir;

/// A directory with the file `exports`, in whose text `$` stands for the directory.
fn home_with(text: &str) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(&home, fs::Permissions::from_mode(0o777)).unwrap();
    let text = text.replace('$', home.path().to_str().unwrap());
    fs::write(home.path().join("exports"), text).unwrap();
    home
}

fn check(home: &TempDir, arguments: &[&str]) -> (i32, String, String) {
    output_of(nfs4d().current_dir(home).arg("check").args(arguments))
}

#[track_caller]
fn assert_lines(errors: &str, expected: &[(&str, &str)]) {
    assert_eq!(errors.lines().count(), expected.len(), "{errors}");
    for (line, (place, phrase)) in errors.lines().zip(expected) {
        let is_right = line.starts_with(&format!("nfs4d: {place}: ")) && line.contains(phrase);
        assert!(is_right, "{place} and {phrase} in {errors}");
    }
}

#[test]
fn the_file_is_an_argument_a_flag_or_a_variable() {
    let home = home_with("$ 10.0.0.1");
    let expected = check(&home, &["exports"]);
    assert!(
        expected.0 == 0 && expected.1.contains(" 10.0.0.1(ro,") && expected.2.is_empty(),
        "{expected:?}"
    );
    assert_eq!(check(&home, &["--exports", "exports"]), expected);
    for (variable, arguments) in [
        ("exports", &["check"][..]),
        ("absent", &["check", "exports"]),
    ] {
        let mut command = nfs4d();
        command.current_dir(&home).env("NFS4D_EXPORTS", variable);
        assert_eq!(output_of(command.args(arguments)), expected);
    }
    for wrong in [
        &[][..],
        &["absent"],
        &["."],
        &["exports", "--exports", "other"],
        &["exports", "-o", "rw"],
    ] {
        let (code, output, errors) = check(&home, wrong);
        assert!(
            code != 0 && output.is_empty() && errors.lines().count() == 1,
            "{wrong:?}: {errors}"
        );
    }
}

#[test]
fn the_ports_must_agree() {
    let home = home_with("$ 10.0.0.1");
    let with_port = |port| {
        check(
            &home,
            &["exports", "--listen", "127.0.0.1:2050", "--port", port],
        )
    };
    let (code, _, errors) = with_port("2049");
    assert!(code == 1 && errors.contains("--port says 2049"), "{errors}");
    assert_eq!(with_port("2050").0, 0);
}

#[test]
fn the_default_state_directory_is_that_of_the_first_address() {
    let home = home_with("$/nfs4d/2050/inner 10.0.0.1");
    fs::create_dir_all(home.path().join("nfs4d/2050/inner")).unwrap();
    // Root's default is outside the test's directory, and another user may not reach the program.
    let installation = Installation::create();
    installation.copy();
    let mut command = Command::new(installation.program());
    if geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    command
        .current_dir(&home)
        .env("XDG_STATE_HOME", home.path());
    command.args(["check", "exports", "--listen", "127.0.0.1:2050"]);
    let (code, _, errors) = output_of(&mut command);
    assert!(code == 1 && errors.contains("state directory"), "{errors}");
}

#[test]
fn an_empty_file_passes_with_a_warning() {
    let warning = "nfs4d: warning: exports: it names no export\n".into();
    assert_eq!(
        check(&home_with("# none"), &["exports"]),
        (0, String::new(), warning)
    );
}

#[test]
fn every_bad_line_is_listed_once() {
    let home = home_with(
        "$ 10.0.0.1(rww)\n\
         $ 10.0.0.2\n\
         \"$/a b 10.0.0.1 \\\n  10.0.0.2\n\
         relative *\n\
         $/missing *\n\
         $ 10.0.0.3(rw, sync) \\\n  10.0.0.4 \\\n  10.0.0.0/33\n\
         $ 10.0.0.2(rw)\n",
    );
    fs::create_dir(home.path().join("exports.d")).unwrap();
    fs::write(home.path().join("exports.d/more.exports"), "\n/ *(fsid=x)").unwrap();
    let (code, output, errors) = check(&home, &["exports"]);
    assert_eq!((code, &*output), (1, ""));
    let expected = [
        ("exports:1", "`rww`"),
        ("exports:3", "quote"),
        ("exports:5", "absolute"),
        ("exports:6", "No such file"),
        ("exports:7", "lacks its `)`"),
        ("exports:9", "10.0.0.0/33"),
        ("warning: exports:10", "already has options"),
        ("exports.d/more.exports:2", "`fsid`"),
    ];
    assert_lines(&errors, &expected);
}

#[test]
fn it_gives_the_reasons_that_a_running_server_does_and_leaves_that_alone() {
    let table = "$ 127.0.0.1(rw,no_root_squash)\n$/missing *\n$/file *\n$/dir *(mp)\n$/link *\n$/loop *\n$/../state *";
    let server = Setup::default().exports("$ 127.0.0.1").start();
    server.write_file("file", "");
    server.make_directories("dir");
    symlink("/usr", server.path("link")).unwrap();
    symlink("loop", server.path("loop")).unwrap();
    let file = server.write_exports(table);
    let (_, _, skipped) = ask(&server, &["reload"]);

    let before = state_of(&server);
    let (code, output, errors) = ask(&server, &["check", file.to_str().unwrap()]);
    assert_eq!((code, output.lines().count()), (1, 7));
    assert_eq!(state_of(&server), before);
    let places = Vec::from_iter((2..=7).map(|line| format!("{}:{line}", file.display())));
    let reasons = skipped
        .lines()
        .map(|it| it.strip_prefix("nfs4d: ").unwrap());
    let expected = Vec::from_iter(places.iter().map(String::as_str).zip(reasons));
    assert_eq!(expected.len(), 6, "{skipped}");
    assert_lines(&errors, &expected);
}

/// The file that a load of the exports writes.
fn state_of(server: &Server) -> impl PartialEq + std::fmt::Debug + use<> {
    let roots = server.setup.state_dir.join("roots");
    let modified = |path: &Path| path.metadata().unwrap().modified().unwrap();
    (modified(&roots), fs::read(roots).unwrap())
}

#[test]
fn it_makes_no_state_directory_and_leaves_no_file() {
    let (home, temporary) = (home_with("$ *"), tempfile::tempdir().unwrap());
    let mut command = nfs4d();
    command.current_dir(&home).env("TMPDIR", temporary.path());
    assert_eq!(
        output_of(command.args(["check", "exports", "--state-dir", "state"])).0,
        0
    );
    assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn each_rule_that_lacks_its_keys_is_refused() {
    let home = home_with(
        "$ 10.0.0.1(xprtsec=tls)\n$ 10.0.0.2\n$ 10.0.0.3(xprtsec=mtls)\n$ 10.0.0.4(sec=krb5)",
    );
    let mut command = nfs4d();
    command
        .current_dir(&home)
        .env("KRB5_KTNAME", home.path().join("absent"));
    let (code, _, errors) = output_of(command.args(["check", "exports"]));
    assert_eq!(code, 1);
    assert_lines(
        &errors,
        &[
            ("exports:1", "--tls-cert"),
            ("exports:3", "--tls-ca"),
            ("exports:4", "Kerberos"),
        ],
    );

    let home = home_with("$ 10.0.0.1(xprtsec=tls)");
    let (code, _, errors) = check(
        &home,
        &["exports", "--tls-cert", "absent", "--tls-key", "absent"],
    );
    assert!(
        code == 1 && errors.contains("absent") && errors.lines().count() == 1,
        "{errors}"
    );
}

#[test]
fn the_anonymous_ids_are_those_that_take_effect() {
    let home = home_with("$ 10.0.0.1(all_squash) 10.0.0.2(all_squash,anonuid=7) 10.0.0.3");
    // Another user may have no path to the program, but can run an open descriptor.
    let program = File::open(nfs4d().get_program()).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    let mut own = (geteuid().as_raw(), getegid().as_raw());
    if geteuid().is_root() {
        assert_eq!(
            check(&home, &["exports"])
                .1
                .matches("anonuid=65534")
                .count(),
            2
        );
        own = (4321, 4322);
        command.uid(own.0).gid(own.1);
    }
    let (code, output, errors) = output_of(command.current_dir(&home).args(["check", "exports"]));
    assert_eq!((code, output.lines().count()), (0, 3), "{errors}");
    for (line, (uid, gid)) in output.lines().zip([own, (7, 65534), (65534, 65534)]) {
        assert!(
            line.contains(&format!("anonuid={uid},anongid={gid},")),
            "{output}"
        );
    }
    assert_lines(&errors, &[("warning: exports:1", "cannot change its ids")]);
}

#[test]
#[ignore = "needs root"]
fn cloned_disks_are_refused_until_one_has_an_fsid() {
    let disk = Disk::new(FileSystem::Ext4);
    let clone = disk.cloned();
    let with = |options| {
        home_with(&format!(
            "{} *\n{} *({options})",
            disk.path().display(),
            clone.path().display()
        ))
    };
    let (code, _, errors) = check(&with("ro"), &["exports"]);
    assert_eq!(code, 1);
    assert_lines(
        &errors,
        &[("exports:1", "cloned disk"), ("exports:2", "cloned disk")],
    );
    assert_eq!(check(&with("fsid=7"), &["exports"]).0, 0);
}

#[test]
#[ignore = "needs root"]
fn a_hung_disk_is_named_and_the_other_lines_are_checked() {
    let disk = Storage::new(StorageKind::Bindfs);
    let home = home_with(&format!("{} *\n$/missing *", disk.path().display()));
    let _paused = disk.pause();
    let (code, _, errors) = check(&home, &["exports", "--health-timeout", "2"]);
    assert_eq!(code, 1);
    assert_lines(
        &errors,
        &[
            ("exports:1", "does not answer"),
            ("exports:2", "No such file"),
        ],
    );
}
