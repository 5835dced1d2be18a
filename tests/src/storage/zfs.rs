//! A pool of zfs-fuse.
//!
//! Its socket, lock and list of pools have fixed paths, so each daemon gets a root directory of its
//! own. A mount namespace would do too, but would keep the mounts of other tests alive.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::daemon::Daemon;
use super::is_mounted;
use crate::disk::{IMAGE_BYTES, run_until_success};
use crate::{Mount, run};

pub struct Pool {
    root: PathBuf,
    _daemon: Daemon,
    _mounts: Vec<Mount>,
}

impl Pool {
    /// Makes the daemon's root directory at `root`, and keeps the pool's image in `disks`.
    pub fn new(root: &Path, disks: &Path) -> Self {
        let image = File::create(disks.join("image")).unwrap();
        image.set_len(IMAGE_BYTES).unwrap();
        // No mount can be moved off one that is shared.
        let top = Mount::new(&["--make-private", "-t", "tmpfs", "tmpfs"], root.into());
        let mounts = vec![
            Mount::new(&["-o", "bind,ro", "/usr"], root.join("usr")),
            Mount::new(&["-t", "proc", "proc"], root.join("proc")),
            Mount::new(&["--bind", disks.to_str().unwrap()], root.join("disks")),
            top,
        ];
        for name in ["dev", "etc", "var/lib", "var/lock", "var/run"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        for name in ["bin", "lib", "lib64", "sbin"] {
            symlink(Path::new("usr").join(name), root.join(name)).unwrap();
        }
        run(Command::new("cp")
            .arg("--archive")
            .args(["/dev/fuse", "/dev/null", "/dev/random", "/dev/urandom"])
            .arg(root.join("dev")));

        let socket = root.join("var/run/zfs/zfs_socket");
        let mut zfs_fuse = within(root, "zfs-fuse --no-daemon --no-kstat-mount");
        // As in Debian's /etc/zfs/zfsrc.
        zfs_fuse.args("-m 100 -a 3600 -e 3600 -o default_permissions".split(' '));
        let daemon = Daemon::start(&mut zfs_fuse, &root.join("log"), || socket.exists());
        run_until_success(&mut within(root, "zpool create -m /pool pool /disks/image"));
        Self {
            root: root.into(),
            _daemon: daemon,
            _mounts: mounts,
        }
    }

    pub fn mount(&self, point: &Path) {
        let inside = self.root.join("pool");
        if !is_mounted(&inside) {
            // The daemon takes a moment to let go of the last mount.
            run_until_success(&mut within(&self.root, "zfs mount pool"));
        }
        run(Command::new("mount").arg("--move").arg(inside).arg(point));
    }
}

fn within(root: &Path, line: &str) -> Command {
    let mut command = Command::new("chroot");
    command.arg(root).args(line.split(' '));
    command
}
