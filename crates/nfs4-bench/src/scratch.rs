//! Temporary directories and file systems for a server's files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{geteuid, syncfs};
use tempfile::TempDir;

pub(crate) const BYTES_PER_INODE: u64 = 8192;

/// The size of a fresh ext4, before room for a stated number of files is added.
pub const EXT4_BYTES: u64 = 4 << 30;

/// Where `nfs4-bench` makes each [`Scratch`].
pub struct ScratchOptions {
    pub parent: PathBuf,
    /// Whether each is a fresh ext4, and not a directory in `parent`.
    pub ext4: bool,
}

impl ScratchOptions {
    /// `files` is how many files it needs room for, beyond [`EXT4_BYTES`].
    pub fn make(&self, files: usize) -> Result<Scratch> {
        if !self.ext4 {
            return Scratch::directory(&self.parent);
        }
        Scratch::ext4(&self.parent, EXT4_BYTES + files as u64 * BYTES_PER_INODE)
            .context("cannot make an ext4 (--no-ext4 does without)")
    }

    /// Keeps the writeback of earlier work out of a measurement. A file system that other programs
    /// share is left alone.
    pub(crate) fn sync(&self, export: &Path) -> Result<()> {
        if self.ext4 {
            syncfs(File::open(export)?)?;
        }
        Ok(())
    }
}

/// An empty directory to export and one for the server's state. Dropping it removes both.
#[derive(Debug)]
pub struct Scratch {
    // Unmounted before the directory that holds it is removed.
    mount: Option<Mount>,
    home: TempDir,
}

/// An existing mount that is detached on drop, with all mounts beneath it.
#[derive(Debug, derive_more::Constructor)]
pub(crate) struct Mount(PathBuf);

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = umount2(&self.0, MntFlags::MNT_DETACH) {
            eprintln!("cannot unmount {}: {error}", self.0.display());
        }
    }
}

impl Scratch {
    /// On the file system of `parent`.
    pub fn directory(parent: &Path) -> Result<Self> {
        Self::new(None, private_directory(parent)?)
    }

    /// On a new ext4 with a journal, on a loop device whose sparse image is kept in `parent`.
    pub fn ext4(parent: &Path, bytes: u64) -> Result<Self> {
        ensure!(geteuid().is_root(), "mounting a fresh ext4 needs root");
        let home = private_directory(parent)?;
        let (image, mount_point) = (home.path().join("image"), home.path().join("ext4"));
        File::create(&image)?.set_len(bytes)?;
        fs::create_dir(&mount_point)?;
        // Lazy initialisation would go on writing during the measurement.
        let eager = "lazy_itable_init=0,lazy_journal_init=0";
        run(Command::new("mkfs.ext4")
            .args(["-q", "-O", "has_journal", "-E", eager])
            .args(["-i", &BYTES_PER_INODE.to_string()])
            .arg(&image))?;
        // The loop device is released with the mount.
        run(Command::new("mount")
            .args(["-t", "ext4", "-o", "loop"])
            .arg(&image)
            .arg(&mount_point))?;
        Self::new(Some(Mount(mount_point)), home)
    }

    /// Any user may create files here.
    pub fn export(&self) -> PathBuf {
        self.base().join("export")
    }

    pub fn state(&self) -> PathBuf {
        self.base().join("state")
    }

    /// `None` for a plain directory.
    pub(crate) fn mount_point(&self) -> Option<&Path> {
        self.mount.as_ref().map(|mount| &*mount.0)
    }

    /// Has the loop device write to the disk that holds its image. Otherwise the page cache makes it
    /// a disk with a write cache of gibibytes, which one sync must then flush.
    pub(crate) fn bypass_page_cache(&self) -> Result<()> {
        let Some(mount_point) = self.mount_point() else {
            return Ok(());
        };
        let script = r#"losetup --direct-io=on "$(findmnt --noheadings --output SOURCE "$0")""#;
        run(Command::new("sh").args(["-c", script]).arg(mount_point))
    }

    /// Drops a file in the export from the page cache, and with it the loop device's image.
    pub fn evict(&self, name: &str) -> Result<()> {
        let image = self.mount.as_ref().map(|_| self.home.path().join("image"));
        for path in [self.export().join(name)].into_iter().chain(image) {
            let file = File::open(path)?;
            file.sync_all()?;
            posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
        Ok(())
    }

    fn base(&self) -> &Path {
        self.mount_point().unwrap_or(self.home.path())
    }

    fn new(mount: Option<Mount>, home: TempDir) -> Result<Self> {
        let scratch = Self { mount, home };
        for (path, mode) in [(scratch.export(), 0o1777), (scratch.state(), 0o700)] {
            fs::create_dir(&path)?;
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        Ok(scratch)
    }
}

/// Gives this thread, and the threads and processes that it starts from now on, a mount namespace
/// of its own.
pub(crate) fn unshare_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("a mount namespace needs root")?;
    let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    mount(none, "/", none, private, none).context("cannot make the mounts private")
}

fn private_directory(parent: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("nfs4-bench-");
    builder.permissions(Permissions::from_mode(0o700));
    let made = parent.canonicalize().and_then(|it| builder.tempdir_in(it));
    made.with_context(|| format!("cannot make a temporary directory in {}", parent.display()))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", log.trim());
    Ok(())
}
