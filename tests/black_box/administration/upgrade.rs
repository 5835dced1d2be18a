//! `nfs4d upgrade`: the installed program takes over, or else the old one serves on.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::thread;

use nfs4_client::{ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::http::{get, metrics_address, with_metrics};
use nfs4_tests::{
    ConnectLoop, Disk, FileSystem, Installation, Server, Setup, StatefulClient, ask,
    enter_private_network, eventually, in_every_minor, listing, nfs4d, output_of,
};
use nfs4_wire::{CompoundArgs, CreateKind, LockType, Op, Status};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;

#[track_caller]
fn upgrade(server: &Server) {
    let (code, output, errors) = ask(server, &["upgrade"]);
    assert!(code == 0 && output.starts_with("Upgraded: "), "{errors}");
}

#[track_caller]
fn assert_fails(server: &Server, cause: &str) {
    let (code, output, errors) = ask(server, &["upgrade"]);
    assert_eq!(
        (code, &*output, errors.lines().count()),
        (1, "", 1),
        "{errors}"
    );
    assert!(errors.contains(cause), "{errors}");
    assert!(
        errors.ends_with("; the old program serves on\n"),
        "{errors}"
    );
}

fn of_process(server: &Server, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", server.pid()).into()
}

fn runs(server: &Server, program: impl Into<PathBuf>) -> bool {
    let inode = |path: PathBuf| path.metadata().map(|it| (it.dev(), it.ino())).unwrap();
    inode(of_process(server, "exe")) == inode(program.into())
}

async fn lock_holder(server: &Server, minor: u32) -> Result<StatefulClient> {
    server.write_file("file", "text");
    let mut holder = StatefulClient::with_open_file(server, minor).await?;
    holder.lock(LockType::Write, 0, 10).await?;
    Ok(holder)
}

async fn reclaim(holder: StatefulClient, server: &Server) -> Result<StatefulClient> {
    let mut holder = holder.reconnect(server).await?;
    holder.reclaim_open().await?;
    holder.reclaim_lock(0, 10).await?;
    if holder.client.minor() != 0 {
        holder.client.reclaim_complete().await?;
    }
    Ok(holder)
}

in_every_minor!(no_connection_is_refused_and_clients_keep_their_state);

async fn no_connection_is_refused_and_clients_keep_their_state(minor: u32) -> Result<()> {
    let installation = Installation::create();
    let mut server = with_metrics(installation.setup()).start();
    let mut holder = lock_holder(&server, minor).await?;
    let ports = [server.address(), metrics_address(&server.log())];
    let connecting = ConnectLoop::start(&ports);
    // First the symlink leads elsewhere, and then the running file has been removed.
    for _ in 0..2 {
        installation.copy();
        assert!(!runs(&server, installation.program()));
        upgrade(&server);
        assert!(runs(&server, installation.program()));
        holder = reclaim(holder, &server).await?;
    }
    connecting.finish();
    assert_eq!(listing(&server, "status")["pid"], server.pid().as_raw());
    assert_eq!(listing(&server, "status")["lock_stateids"], 1);
    assert_eq!(get(&server, "/healthz").0, 200);
    assert_eq!(server.log().matches("stopping for an upgrade").count(), 2);
    assert!(server.stop().success());
    Ok(())
}

#[tokio::test]
async fn upgrades_leave_no_descriptor_behind() -> Result<()> {
    let server = Setup::privileged().start();
    let count = || fs::read_dir(of_process(&server, "fd")).unwrap().count();
    let at_first = count();
    (0..3).for_each(|_| upgrade(&server));
    eventually("as few descriptors", async || Ok(count() <= at_first)).await
}

#[tokio::test]
async fn a_program_that_fails_its_check_disturbs_no_client() -> Result<()> {
    let installation = Installation::create();
    let exports = "$ 127.0.0.1(rw,insecure,no_root_squash,fsid=0)";
    let server = installation.setup().exports(exports).start();
    let mut holder = lock_holder(&server, 1).await?;

    let state_dir = server.setup.state_dir.display();
    for (text, cause) in [
        ("$ 127.0.0.1(rw,bogus)", "bogus"),
        ("$/absent 127.0.0.1(rw)", "absent"),
        (&format!("{state_dir} 127.0.0.1(rw)"), "state directory"),
        ("$ 127.0.0.1(rw,xprtsec=tls)", "--tls-cert"),
    ] {
        server.write_exports(text);
        assert_fails(&server, cause);
    }
    server.write_exports(exports);
    for (check, cause) in [
        (
            r#"set -- "$@" --tls-cert "$0" --tls-key "$0""#,
            "cannot use",
        ),
        (r#"set -- "$@" --retired"#, "--retired"),
        ("echo \"unexpected argument '$1'\" >&2; exit 2", "too old"),
        ("kill -KILL $$", "SIGKILL"),
        ("exit 0", "did not answer as nfs4d does"),
    ] {
        installation.script(check, "");
        assert_fails(&server, cause);
    }
    installation.write("\x7fELF, and no more");
    assert_fails(&server, "cannot run it");
    fs::remove_file(installation.program()).unwrap();
    assert_fails(&server, "No such file");

    // On the same connection, and with the same stateids.
    holder.unlock(0, 10).await?;
    holder.close().await?;
    installation.link_to(nfs4d().get_program());
    server.write_exports(&format!("{exports}\n$/absent 127.0.0.1(rw)"));
    let (code, _, warnings) = ask(&server, &["upgrade"]);
    assert!(code == 0 && warnings.contains("absent"), "{warnings}");
    Ok(())
}

#[tokio::test]
async fn a_program_that_fails_after_its_check_gives_way_to_the_old_one() -> Result<()> {
    let installation = Installation::create();
    installation.copy();
    let server = with_metrics(installation.setup()).start();
    let old = installation.path("old");
    fs::hard_link(installation.program(), &old).unwrap();
    let mut holder = lock_holder(&server, 1).await?;
    let connecting = ConnectLoop::start(&[server.address(), metrics_address(&server.log())]);
    for (check, start, cause) in [
        (r#"rm "$0""#, "", "cannot run it"),
        ("", "export NFS4D_DIRTY_LOW=9999", "--dirty-low"),
        (
            "",
            r#"set -- "$@" --tls-cert "$0" --tls-key "$0""#,
            "cannot use",
        ),
    ] {
        installation.script(check, start);
        assert_fails(&server, cause);
        assert!(runs(&server, &old));
        assert_eq!(fs::read(of_process(&server, "comm")).unwrap(), b"nfs4d\n");
        holder = reclaim(holder, &server).await?;
    }
    installation.link_to(nfs4d().get_program());
    upgrade(&server);
    assert!(runs(&server, nfs4d().get_program()));
    reclaim(holder, &server).await?;
    connecting.finish();
    Ok(())
}

#[tokio::test]
async fn relative_paths_mean_what_they_did_at_the_first_start() -> Result<()> {
    let installation = Installation::create();
    let directory = installation.path("cwd");
    fs::create_dir_all(directory.join("data/inside")).unwrap();
    let script = r#"cd "$0" && shift 3 && exec ../nfs4d serve data "$@""#;
    let wrapper = ["sh", "-c", script, directory.to_str().unwrap()];
    let setup = Setup {
        wrapper: wrapper.map(String::from).into(),
        ..Setup::privileged()
    };
    let server = setup.start();
    (0..2).for_each(|_| upgrade(&server));
    assert_eq!(
        of_process(&server, "cwd").read_link().unwrap(),
        PathBuf::from("/")
    );
    let client = server.client(1).await;
    client.lookup(&client.root().await?, "inside").await?;

    fs::rename(&directory, installation.path("moved")).unwrap();
    assert_fails(&server, "cannot enter");
    Ok(())
}

#[test]
fn a_state_directory_that_was_moved_is_not_made_anew() {
    let mut server = Setup::privileged().start();
    let old = server.setup.state_dir.clone();
    server.setup.state_dir.set_extension("moved");
    fs::rename(&old, &server.setup.state_dir).unwrap();
    assert_fails(&server, "has been moved");
    assert!(!old.exists());
}

#[test]
fn a_lost_or_damaged_identity_or_record_file_stops_the_upgrade_and_not_the_server() {
    let (server, other) = (Setup::privileged().start(), Setup::privileged().start());
    for name in ["identity", "clients.redb"] {
        let file = server.setup.state_dir.join(name);
        let kept = file.with_extension("kept");
        fs::rename(&file, &kept).unwrap();
        assert_fails(&server, name);
        fs::write(&file, "damaged").unwrap();
        assert_fails(&server, name);
        if name == "identity" {
            fs::copy(other.setup.state_dir.join(name), &file).unwrap();
            assert_fails(&server, "removed or replaced");
        }
        fs::rename(kept, file).unwrap();
    }
    upgrade(&server);
}

#[test]
fn the_check_does_without_room_in_the_state_directory() {
    let server = Setup::privileged().start();
    // Making the directory fails, as on a full disk.
    fs::write(server.setup.state_dir.join("upgrade-check"), "").unwrap();
    upgrade(&server);
}

/// Returns once a script reads the FIFO, which then waits until the file is dropped.
fn hold_script(installation: &Installation) -> File {
    let fifo = installation.path("fifo");
    File::options().write(true).open(fifo).unwrap()
}

fn with_fifo() -> Installation {
    let installation = Installation::create();
    nix::unistd::mkfifo(&installation.path("fifo"), Mode::S_IRWXU).unwrap();
    installation
}

const WAIT: &str = r#"read -r _ <"$here/fifo""#;

#[test]
fn the_check_holds_up_no_request_and_no_stop_but_a_second_upgrade() {
    let installation = with_fifo();
    let mut server = installation.setup().start();
    installation.script(WAIT, "");
    thread::scope(|scope| {
        let first = scope.spawn(|| ask(&server, &["upgrade"]));
        let _held = hold_script(&installation);
        let (code, _, errors) = ask(&server, &["upgrade"]);
        assert!(code == 1 && errors.contains("in progress"), "{errors}");
        assert_eq!(ask(&server, &["status"]).0, 0);
        kill(server.pid(), Signal::SIGTERM).unwrap();
        assert_eq!(first.join().unwrap().0, 1);
    });
    assert!(server.wait_for_exit().success());
}

#[test]
fn between_the_programs_the_directory_stays_locked_and_requests_and_signals_wait() {
    let installation = with_fifo();
    let mut server = installation.setup().start();
    installation.script("", WAIT);
    thread::scope(|scope| {
        scope.spawn(|| upgrade(&server));
        let held = hold_script(&installation);
        let mut third = nfs4d();
        third.arg("serve").arg(&server.setup.export);
        third.args(["--listen", "127.0.0.1:0", "--state-dir"]);
        let (_, _, errors) = output_of(third.arg(&server.setup.state_dir));
        assert!(errors.contains("another nfs4d is using"), "{errors}");
        scope.spawn(|| assert_eq!(ask(&server, &["status"]).0, 0));
        kill(server.pid(), Signal::SIGHUP).unwrap();
        drop(held);
    });
    server.wait_for_log("reloaded");

    installation.script("", "kill -TERM $$");
    upgrade(&server);
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_server_that_does_not_know_the_command_is_told_by_the_exit_status() {
    let state_dir = tempfile::tempdir().unwrap();
    let socket = UnixListener::bind(state_dir.path().join("control")).unwrap();
    let old_server = thread::spawn(move || {
        let (mut caller, _) = socket.accept().unwrap();
        BufReader::new(&caller)
            .read_line(&mut String::new())
            .unwrap();
        let answer = r#"{"Err":"the server does not know this request; it may be an older nfs4d"}"#;
        writeln!(caller, "{answer}").unwrap();
    });
    let (code, _, errors) = output_of(
        nfs4d()
            .args(["upgrade", "--state-dir"])
            .arg(state_dir.path()),
    );
    assert!(code == 3 && errors.contains("restart it"), "{errors}");
    old_server.join().unwrap();
}

fn open_locally(server: &Server) -> thread::JoinHandle<std::io::Result<File>> {
    let (path, mut options) = (server.path("file"), File::options());
    options.write(true).custom_flags(libc::O_NONBLOCK);
    thread::spawn(move || options.open(path))
}

#[tokio::test]
#[ignore = "needs root"]
async fn files_are_still_delegated_and_no_local_program_is_left_waiting() -> Result<()> {
    let installation = Installation::create();
    let setup = Setup {
        force_delegations: false,
        ..installation.setup()
    };
    let server = setup.start();
    server.write_file("file", "text");
    let options = ClientOptions::minor(1).with_callbacks();
    let mut holder = StatefulClient::connect(&server, options).await?;
    for start in ["", "export NFS4D_DIRTY_LOW=9999", ""] {
        holder.obtain_delegation("file", Open::read()).await?;
        let opening = open_locally(&server);
        holder.recall().await;
        assert!(!opening.is_finished());

        installation.script("", start);
        assert_eq!(ask(&server, &["upgrade"]).0, i32::from(!start.is_empty()));
        eventually("the local open", async || Ok(opening.is_finished())).await?;
        opening.join().unwrap().unwrap();
        open_locally(&server).join().unwrap().unwrap();
        holder = holder.reconnect(&server).await?;
        holder.client.reclaim_complete().await?;
    }
    Ok(())
}

fn privileges(server: &Server) -> Vec<String> {
    let status = fs::read_to_string(of_process(server, "status")).unwrap();
    let is_privilege = |line: &&str| line.starts_with("Cap") || line.starts_with("NoNewPrivs");
    status
        .lines()
        .filter(is_privilege)
        .map(Into::into)
        .collect()
}

/// The capabilities to set ids, to bind low ports, to drop from the bounding set, and for fanotify.
fn give_file_capabilities(installation: &Installation) {
    const REVISION_2_EFFECTIVE: u32 = 0x0200_0001;
    let permitted = [6, 7, 8, 10, 21].map(|bit| 1_u32 << bit).iter().sum();
    let value = [REVISION_2_EFFECTIVE, permitted, 0, 0, 0].map(u32::to_le_bytes);
    let (name, flags) = ("security.capability", rustix::fs::XattrFlags::empty());
    rustix::fs::setxattr(installation.program(), name, value.as_flattened(), flags).unwrap();
}

#[test]
#[ignore = "needs root"]
fn the_server_keeps_its_privileges_and_its_low_port_and_gains_none() {
    enter_private_network(&[]);
    let capabilities = "+setuid,+setgid,+dac_read_search,+net_bind_service,+sys_admin";
    let ambient = format!(
        "setpriv --reuid 4321 --regid 4321 --clear-groups --inh-caps {capabilities} --ambient-caps {capabilities}"
    );
    for (user, wrapper) in [(None, ""), (None, &*ambient), (Some(4321), "")] {
        let installation = Installation::create();
        let install = || {
            installation.copy();
            user.inspect(|_| give_file_capabilities(&installation));
        };
        install();
        let setup = Setup {
            user,
            wrapper: wrapper.split_whitespace().map(String::from).collect(),
            listen: ([127, 0, 0, 1], 999).into(),
            ..installation.setup()
        };
        let server = setup.start();
        let before = privileges(&server);
        assert!(!before.contains(&"CapEff:\t0000000000000000".into()));
        if user.is_some() {
            installation.copy();
            assert_fails(&server, "setcap");
            chown(installation.program(), user, None).unwrap();
            give_file_capabilities(&installation);
            assert_fails(&server, "must belong to root");
            // The owner of the running file can take its capabilities off it.
            rustix::fs::removexattr(of_process(&server, "exe"), "security.capability").unwrap();
            installation.script("exit 9", "");
            assert_fails(&server, "setcap");
        }
        for _ in 0..2 {
            install();
            upgrade(&server);
            assert!(runs(&server, installation.program()));
            assert_eq!(privileges(&server), before);
        }
        assert!(!server.log().contains("cannot be made to wait"));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_export_that_hangs_stops_the_upgrade_and_not_the_server() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let setup = Setup {
        export: disk.path(),
        ..Setup::privileged()
    };
    let server = setup.flag("--health-timeout", "0.2").start();
    let client = server.client(1).await;
    let _frozen = disk.freeze();
    assert_fails(&server, "does not answer");
    assert_eq!(client.root().await.status(), Status::OK);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn so_does_a_disk_that_begins_to_hang_during_the_check() -> Result<()> {
    let (disk, installation) = (Disk::new(FileSystem::Ext4), with_fifo());
    let setup = Setup {
        export: disk.path(),
        ..installation.setup()
    };
    let server = setup.start();
    installation.script(WAIT, "");
    let mut command = nfs4d();
    command
        .args(["upgrade", "--state-dir"])
        .arg(&server.setup.state_dir);
    let upgrading = thread::spawn(move || output_of(&mut command));
    let held = hold_script(&installation);

    let client = server.client(0).await;
    let (connection, frozen) = (client.connection(), disk.freeze());
    let create = op::create("made", CreateKind::Directory, op::mode(0o755));
    let request = CompoundArgs::new(0, vec![Op::PutRootFh, create]);
    let pending = connection.send_compound(connection.next_xid(), client.credential(), &request);
    // Requests are read in order.
    connection.null().await?;
    drop(held);
    let (code, _, errors) = upgrading.join().unwrap();
    assert!(
        code == 1 && errors.contains("has not answered a call"),
        "{errors}"
    );
    drop(frozen);
    assert_eq!(pending.compound().await?.status, Status::OK);
    Ok(())
}
