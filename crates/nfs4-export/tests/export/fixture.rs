//! An export of a temporary directory, and short forms of the common calls.

use crate::disk::Disk;
use nfs4_export::policy::{ExportSpec, Options, Peer};
use nfs4_export::*;
use rustix::process::{getegid, geteuid};
use std::fs;
use std::ops::{ControlFlow, Deref};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::TempDir;

/// The uid and gid of the usual caller, unless the server cannot switch ids.
pub const USER: u32 = 4001;

pub struct Served {
    exports: Exports,
    pub user: ExportCaller,
    pub root: Node,
    pub disk: Arc<Disk>,
    pub settings: Settings,
    options: Options,
    directory: Arc<TempDir>,
}

impl Deref for Served {
    type Target = Exports;

    fn deref(&self) -> &Exports {
        &self.exports
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        // A failed test must not hang on a sync that it holds up.
        self.disk.release_all();
    }
}

#[expect(clippy::disallowed_methods, reason = "a test's thread may wait")]
pub fn may_wait() -> MayWait {
    MayWait::here()
}

pub fn name(text: &str) -> Name<'_> {
    Name::new(text.as_bytes()).unwrap()
}

pub fn mode(mode: u32) -> NewAttributes {
    NewAttributes {
        mode: Some(mode),
        ..NewAttributes::default()
    }
}

pub fn size(size: u64) -> NewAttributes {
    NewAttributes {
        size: Some(size),
        ..NewAttributes::default()
    }
}

/// `/tmp` may be a tmpfs, which has nothing to write out.
pub fn on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn admit(exports: &Exports, claimed: Option<WireCredentials<'_>>) -> ExportCaller {
    exports
        .admit(
            &exports.root(&peer(), may_wait().into()).unwrap(),
            &peer(),
            claimed,
        )
        .unwrap()
}

impl Served {
    /// `options` are applied to `rw,async`.
    pub fn new(options: &str) -> Self {
        Self::with(options, |_| {})
    }

    pub fn with(options: &str, adjust: impl FnOnce(&mut Settings)) -> Self {
        Self::in_directory(TempDir::new().unwrap(), options, adjust)
    }

    pub fn in_directory(
        directory: TempDir,
        options: &str,
        adjust: impl FnOnce(&mut Settings),
    ) -> Self {
        let export = directory.path().join("export");
        fs::create_dir(&export).unwrap();
        chmod(&export, 0o777);
        let mut settings = Settings::new([7; 16], directory.path().join("state"));
        adjust(&mut settings);
        fs::create_dir_all(&settings.state_dir).unwrap();
        let options = Options::default()
            .with(&format!("rw,async,{options}"))
            .unwrap();
        Self::start(Arc::new(directory), settings, options)
    }

    fn start(directory: Arc<TempDir>, mut settings: Settings, options: Options) -> Self {
        let disk = Arc::new(Disk::default());
        settings.hook = Some(disk.clone());
        let spec = ExportSpec::for_loopback(directory.path().join("export"), options);
        let exports = Exports::new(settings.clone()).unwrap();
        assert!(exports.load(&[spec], may_wait()).is_empty());
        let (uid, gid) = match exports.abilities().switch_ids {
            true => (USER, USER),
            false => (geteuid().as_raw(), getegid().as_raw()),
        };
        Self {
            user: admit(
                &exports,
                Some(WireCredentials {
                    uid,
                    gid,
                    groups: &[],
                }),
            ),
            root: exports
                .resolve(
                    &exports.root(&peer(), may_wait().into()).unwrap(),
                    may_wait().into(),
                )
                .unwrap(),
            exports,
            disk,
            settings,
            options,
            directory,
        }
    }

    pub fn restart(self) -> Self {
        let (directory, settings, options) =
            (self.directory.clone(), self.settings.clone(), self.options);
        drop(self);
        Self::start(directory, settings, options)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join("export").join(relative)
    }

    pub fn caller(&self, uid: u32, gid: u32, groups: &[u32]) -> ExportCaller {
        admit(self, Some(WireCredentials { uid, gid, groups }))
    }

    pub fn anonymous(&self) -> ExportCaller {
        admit(self, None)
    }

    /// Goes from a handle's bytes to its file, as a request does.
    pub fn follow(&self, handle: &Handle) -> Result<Node> {
        self.resolve(&self.verify(handle.as_bytes())?, may_wait().into())
    }

    pub fn find(&self, path: &str) -> Result<Node> {
        path.split('/')
            .try_fold(self.root.clone(), |directory, step| {
                self.lookup(&self.user, &directory, name(step), may_wait().into())
            })
    }

    pub fn open(&self, text: &str, how: CreateMode, attributes: NewAttributes) -> Result<Created> {
        self.create_file(
            &self.user,
            EntryName::new(&self.root, name(text)),
            how,
            &attributes,
            None,
            may_wait(),
        )
    }

    pub fn file(&self, directory: &Node, text: &str) -> Node {
        let created = self
            .create_file(
                &self.user,
                EntryName::new(directory, name(text)),
                CreateMode::Guarded,
                &mode(0o644),
                None,
                may_wait(),
            )
            .unwrap();
        created.flush.wait().unwrap();
        created.node
    }

    pub fn make(&self, directory: &Node, text: &str, file: NewFile<'_>) -> Node {
        let created = self
            .create(
                &self.user,
                EntryName::new(directory, name(text)),
                file,
                &mode(0o755),
                None,
                may_wait(),
            )
            .unwrap();
        created.flush.wait().unwrap();
        created.node
    }

    pub fn unlink(&self, directory: &Node, text: &str) -> Result<()> {
        self.remove(
            &self.user,
            directory,
            name(text),
            None,
            may_wait(),
            |_, _, _| Ok(()),
        )?
        .flush
        .wait()
    }

    pub fn rename_in_root(&self, old: &str, new: &str) -> Result<()> {
        self.rename(
            &self.user,
            EntryName::new(&self.root, name(old)),
            EntryName::new(&self.root, name(new)),
            None,
            may_wait(),
            |_, _, _| Ok(()),
        )?
        .flush
        .wait()
    }

    pub fn set(&self, node: &Node, new: NewAttributes) -> Result<()> {
        let set = self.set_attributes(&self.user, node, &new, false, may_wait());
        set.result.and(set.flush.wait())
    }

    pub fn stat(&self, node: &Node) -> Attributes {
        self.attributes(node, may_wait().into()).unwrap()
    }

    /// An unstable write at the start of the file. Returns its verifier.
    pub fn put(&self, node: &Node, data: &[u8]) -> [u8; 8] {
        let written = self
            .write(&self.user, node, 0, data, Stability::Unstable, may_wait())
            .unwrap();
        assert_eq!(written.count, data.len());
        written.verifier
    }

    pub fn contents(&self, node: &Node) -> Vec<u8> {
        self.read(&self.user, node, 0, 1 << 16, may_wait().into())
            .unwrap()
            .bytes
            .into()
    }

    pub fn names(&self, directory: &Node) -> Vec<Vec<u8>> {
        let mut names = Vec::new();
        let eof = self.readdir(&self.user, directory, 0, may_wait(), |entry| {
            names.push(entry.name.as_bytes().to_vec());
            ControlFlow::Continue(())
        });
        assert_eq!(eof, Ok(true));
        names.sort();
        names
    }

    /// Lets enough sweeps pass to close everything that is idle and has no unsynced data.
    pub fn close_idle(&self) {
        (0..3).for_each(|_| drop(self.sweep(|_| OpenAccess::None)));
    }

    /// A file that another thread is still closing is left for a later sweep.
    #[track_caller]
    pub fn close_all_but_the_root(&self) {
        let start = std::time::Instant::now();
        while self.open_descriptors() > 1 {
            assert!(start.elapsed().as_secs() < 60, "a file stays open");
            self.close_idle();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

pub fn peer() -> Peer {
    std::net::SocketAddr::from(([127, 0, 0, 1], 700)).into()
}
