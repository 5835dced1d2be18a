//! What a service manager needs: notifications, and settings from the environment.

use std::fs;

use nfs4_tests::{ServiceManager, ask, listing, nfs4d, output_of};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;

#[test]
fn systemd_hears_of_the_start_each_reload_and_the_stop() {
    let manager = ServiceManager::create();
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
    let manager = ServiceManager::create();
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
    let manager = ServiceManager::create();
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
    let (code, _, errors) = output_of(command.env("NFS4D_LOG_FORMAT", "json"));
    let event: serde_json::Value = serde_json::from_str(&errors).unwrap();
    assert!(code == 1 && event["message"].as_str().unwrap().contains("/no/such/path"));
}

#[test]
fn a_reload_that_hangs_holds_up_neither_questions_nor_sigterm() {
    let manager = ServiceManager::create();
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
