//! A network namespace for one test.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use crate::nfs4d;

/// Gives this thread a network of its own, and runs `ip` commands in it.
pub fn enter_private_network(commands: &[&str]) {
    // Builds the program while the network is still there.
    nfs4d();
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    for command in ["link set lo up"].iter().chain(commands) {
        let status = Command::new("ip").args(command.split(' ')).status();
        assert!(status.unwrap().success(), "ip {command}");
    }
}
