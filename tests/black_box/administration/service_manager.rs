//! What a service manager needs: settings from the environment, notifications, and a clean stop.

use std::fs;
use std::os::unix::net::UnixDatagram;

use nfs4_client::{Open, Result};
use nfs4_tests::{Disk, FileSystem, PATIENCE, Scene, Setup, nfs4d};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use tempfile::TempDir;

use crate::administration::commands::{ask, listing, run};

/// Stands where systemd would.
pub struct Manager {
    socket: UnixDatagram,
    home: TempDir,
}

impl Manager {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let socket = UnixDatagram::bind(home.path().join("notify")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, home }
    }

    pub fn setup(&self, variables: &[&str]) -> Setup {
        let socket = format!("NOTIFY_SOCKET={}/notify", self.home.path().display());
        // `exec` keeps the shell's process ID.
        let script = r#"WATCHDOG_PID=$$ exec env "$@""#;
        let wrapper = ["sh", "-c", script, "sh", &socket].into_iter();
        Setup {
            wrapper: wrapper
                .chain(variables.iter().copied())
                .map(String::from)
                .collect(),
            ..Setup::privileged()
        }
    }

    pub fn next(&self) -> String {
        let mut message = [0; 256];
        let length = self.socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into()
    }

    /// Fails if anything is sent for half a second.
    pub fn expect_silence(&self) {
        std::thread::sleep(std::time::Duration::from_millis(500));
        self.socket.set_nonblocking(true).unwrap();
        assert!(self.socket.recv(&mut []).is_err());
        self.socket.set_nonblocking(false).unwrap();
    }

    /// Leaves no room for a further message, and gives how many it took.
    fn fill(&self) -> usize {
        // A sender can run out of room before the receiver does.
        let send = |_: &usize| {
            let sender = UnixDatagram::unbound().unwrap();
            sender.set_nonblocking(true).unwrap();
            sender.send_to(b"", self.home.path().join("notify")).is_ok()
        };
        (0..).take_while(send).count()
    }

    /// Forgets what has been sent so far.
    pub fn catch_up(&self) {
        self.socket.set_nonblocking(true).unwrap();
        while self.socket.recv(&mut []).is_ok() {}
        self.socket.set_nonblocking(false).unwrap();
    }
}

#[test]
fn systemd_hears_of_the_start_each_reload_and_the_stop() {
    let manager = Manager::new();
    let mut server = manager.setup(&[]).exports("$ 127.0.0.1(ro)").start();
    assert_eq!(manager.next(), "READY=1\n");
    for text in ["$ 127.0.0.2(ro)", "$ 127.0.0.2 (rw)"] {
        server.reload(text);
        assert!(manager.next().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(manager.next(), "READY=1\n");
    }
    assert!(server.stop().success());
    assert_eq!(manager.next(), "STOPPING=1\n");
}

#[test]
fn a_service_manager_that_does_not_read_holds_up_nothing_and_misses_nothing() {
    let manager = Manager::new();
    let unread = manager.fill();
    let mut server = manager.setup(&[]).exports("$ 127.0.0.1(ro)").start();
    server.reload("$ 127.0.0.2(ro)");
    (0..unread).for_each(|_| assert_eq!(manager.next(), ""));
    assert_eq!(manager.next(), "READY=1\n");
    assert!(manager.next().starts_with("RELOADING=1\n"));
    assert_eq!(manager.next(), "READY=1\n");

    manager.fill();
    assert!(server.stop().success());
}

#[test]
fn settings_come_from_the_environment_unless_a_flag_gives_them() {
    let manager = Manager::new();
    let setup = manager.setup(&[
        "NFS4D_LEASE=7",
        "NFS4D_LOG_FORMAT=json",
        "NFS4D_MANAGE_GIDS=no",
    ]);
    let server = setup.clone().start();
    assert_eq!(listing(&server, "status")["lease_seconds"], 7);
    assert!(server.log().starts_with('{'));
    assert_eq!(
        listing(&setup.lease(8).start(), "status")["lease_seconds"],
        8
    );

    let mut command = nfs4d();
    command.arg("serve").env("NFS4D_DIR", "/no/such/path");
    let (code, _, errors) = run(command.env("NFS4D_LOG_FORMAT", "json"));
    let event: serde_json::Value = serde_json::from_str(&errors).unwrap();
    assert!(code == 1 && event["message"].as_str().unwrap().contains("/no/such/path"));
}

#[test]
fn a_reload_that_hangs_holds_up_neither_questions_nor_sigterm() {
    let manager = Manager::new();
    let mut server = manager.setup(&[]).exports("$ 127.0.0.1(ro)").start();
    let file = server.write_exports("");
    fs::remove_file(&file).unwrap();
    nix::unistd::mkfifo(&file, Mode::S_IRWXU).unwrap();
    kill(server.pid(), Signal::SIGHUP).unwrap();
    // This returns once the server has opened the file, and it then waits for a text.
    let _writer = fs::File::options().write(true).open(file).unwrap();
    assert_eq!(ask(&server, &["status"]).0, 0);
    assert!(server.stop().success());
}

#[tokio::test]
#[ignore = "needs root"]
async fn sigterm_flushes_what_no_client_has_committed() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let setup = Setup {
        export: disk.path(),
        ..Setup::privileged()
    };
    let mut scene = Scene::with(setup, 1).await?;
    disk.sync();
    let (_owner, file) = scene.open("a", "file", Open::write()).await?;
    scene.write(&file.handle, file.stateid).await?;
    assert!(scene.server.stop().success());
    disk.cut_power();
    assert_eq!(scene.contents("file"), "x123456789");
    Ok(())
}
