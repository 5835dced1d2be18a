//! File systems on loop devices, whose power can be cut. They need root.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Instant;

use tempfile::{TempDir, TempPath};

use crate::{POLL, TIMEOUT};

/// XFS takes no less than 300 MiB. The image is sparse.
pub(crate) const IMAGE_BYTES: u64 = 320 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    Ext4WithoutJournal,
    Xfs,
    Btrfs,
}

impl FileSystem {
    fn mkfs(self) -> &'static [&'static str] {
        match self {
            Self::Ext4 => &["mkfs.ext4", "-q", "-b4096"],
            Self::Ext4WithoutJournal => &["mkfs.ext4", "-q", "-b4096", "-O", "^has_journal"],
            Self::Xfs => &["mkfs.xfs", "-q"],
            Self::Btrfs => &["mkfs.btrfs", "-q"],
        }
    }

    /// Periodic commits are put off, so that they cannot stand in for a sync that is missing.
    fn mount_options(self) -> &'static str {
        match self {
            Self::Ext4 => "loop,noinit_itable,commit=300",
            Self::Ext4WithoutJournal => "loop,noinit_itable",
            Self::Xfs => "loop",
            Self::Btrfs => "loop,commit=300",
        }
    }
}

/// A new file system, mounted until it is dropped.
pub struct Disk {
    file_system: FileSystem,
    home: TempDir,
    image: TempPath,
}

impl Disk {
    pub fn new(file_system: FileSystem) -> Self {
        Self::in_directory(file_system, &std::env::temp_dir())
    }

    /// With its image in `directory`. If that directory's file system hangs, so does the disk.
    pub fn in_directory(file_system: FileSystem, directory: &std::path::Path) -> Self {
        let home = tempfile::tempdir().unwrap();
        let image = tempfile::NamedTempFile::new_in(directory)
            .unwrap()
            .into_temp_path();
        let disk = Self {
            file_system,
            home,
            image,
        };
        fs::create_dir(disk.path()).unwrap();
        File::create(disk.image())
            .unwrap()
            .set_len(IMAGE_BYTES)
            .unwrap();
        let (program, arguments) = file_system.mkfs().split_first().unwrap();
        // mkfs.btrfs looks at every loop device, and fails if another test detaches one just then.
        run_until_success(Command::new(program).args(arguments).arg(disk.image()));
        disk.mount();
        disk
    }

    /// The mount point.
    pub fn path(&self) -> PathBuf {
        self.home.path().join("mount")
    }

    /// Writes out everything on this file system.
    pub fn sync(&self) {
        run(Command::new("sync").arg("--file-system").arg(self.path()));
    }

    /// Discards the writes that have not reached the device, then recovers and mounts as a boot
    /// would. Kill the server first.
    pub fn cut_power(&self) {
        let copy = self.home.path().join("copy");
        run(Command::new("cp")
            .arg("--sparse=always")
            .arg(self.image())
            .arg(&copy));
        self.unmount();
        fs::rename(copy, self.image()).unwrap();
        if self.file_system == FileSystem::Ext4WithoutJournal {
            let check = Command::new("e2fsck").arg("-fy").arg(self.image()).output();
            let check = check.expect("cannot run e2fsck");
            // 1 means that it made repairs.
            assert!(matches!(check.status.code(), Some(0 | 1)), "{check:?}");
        }
        self.mount();
    }

    /// A copy of the whole disk, mounted beside it.
    pub fn cloned(&self) -> Self {
        self.sync();
        let clone = Self {
            file_system: self.file_system,
            home: tempfile::tempdir().unwrap(),
            image: tempfile::NamedTempFile::new().unwrap().into_temp_path(),
        };
        fs::create_dir(clone.path()).unwrap();
        run(Command::new("cp")
            .arg("--sparse=always")
            .arg(self.image())
            .arg(clone.image()));
        clone.mount();
        clone
    }

    /// Empties the file system's caches. Stop the server first.
    pub fn remount(&self) {
        self.unmount();
        self.mount();
    }

    /// Attaches the disk again under another device number. Stop the server first.
    pub fn reattach(&self) {
        let device = || fs::metadata(self.path()).unwrap().dev();
        let (old, mut others) = (device(), Vec::new());
        while device() == old {
            self.unmount();
            others.push(Self::new(FileSystem::Ext4));
            self.mount();
        }
    }

    /// Freezes the file system. Call this after starting the server, so that the guard is dropped
    /// first: a server cannot exit while it waits for a thaw.
    pub fn freeze(&self) -> Frozen {
        run(Command::new("fsfreeze").arg("--freeze").arg(self.path()));
        Frozen(self.path())
    }

    fn image(&self) -> PathBuf {
        self.image.to_path_buf()
    }

    /// Retries, because another test's child holds a copy of each of our descriptors from its fork
    /// to its exec.
    fn unmount(&self) {
        run_until_success(Command::new("umount").arg(self.path()));
    }

    /// Retries, because another test's mount namespace can keep the old mount alive, and with it
    /// the UUID in use.
    fn mount(&self) {
        let options = ["-o", self.file_system.mount_options()];
        run_until_success(
            Command::new("mount")
                .args(options)
                .arg(self.image())
                .arg(self.path()),
        );
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // It is not mounted if a step above failed. The loop device goes with the mount.
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(self.path())
            .output();
    }
}

/// Thaws a [`Disk`] when it is dropped.
pub struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze")
            .arg("--unfreeze")
            .arg(&self.0)
            .output();
    }
}

/// Any other mount, which lasts until it is dropped.
pub struct Mount(PathBuf);

impl Mount {
    pub fn new(arguments: &[&str], point: PathBuf) -> Self {
        fs::create_dir_all(&point).unwrap();
        run(Command::new("mount").args(arguments).arg(&point));
        Self(point)
    }

    /// Binds one file onto another.
    pub fn on_file(source: &std::path::Path, point: PathBuf) -> Self {
        run(Command::new("mount").arg("--bind").arg(source).arg(&point));
        Self(point)
    }

    pub fn tmpfs(point: PathBuf) -> Self {
        Self::new(&["-t", "tmpfs", "tmpfs"], point)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

/// Runs a command until it succeeds, and panics after [`TIMEOUT`].
pub(crate) fn run_until_success(command: &mut Command) {
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if command.output().is_ok_and(|output| output.status.success()) {
            return;
        }
        thread::sleep(10 * POLL);
    }
    run(command);
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) {
    match command.output() {
        Ok(output) => assert!(output.status.success(), "{command:?}: {output:?}"),
        Err(error) => panic!("cannot run {command:?}: {error}"),
    }
}
