//! An export whose lease breaks are recorded. The kernel does not care which process opens a file,
//! so the test's own opens stand for a local program's.

use crate::fixture::*;
use nfs4_export::*;
use parking_lot::Mutex;
use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct LeaseFixture {
    served: Served,
    reports: Mutex<mpsc::Receiver<InodeKey>>,
    /// Holding this stops the reporting thread after its next report.
    pub brake: Arc<Mutex<()>>,
}

impl Deref for LeaseFixture {
    type Target = Served;

    fn deref(&self) -> &Served {
        &self.served
    }
}

impl LeaseFixture {
    pub fn new() -> Self {
        let (sender, reports) = mpsc::channel();
        let brake = Arc::new(Mutex::new(()));
        let held = Arc::clone(&brake);
        let report = move |file| {
            let _ = sender.send(file);
            drop(held.lock());
        };
        Self {
            served: Served::with("", |settings| {
                settings.on_lease_break = Some(Arc::new(report));
            }),
            reports: Mutex::new(reports),
            brake,
        }
    }

    pub fn leased(&self, text: &str, excludes: Excludes) -> FileLease {
        self.take_lease(&self.file(&self.root, text), excludes, may_wait())
            .unwrap()
    }

    pub fn open_locally(&self, text: &str, write: bool) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(write)
            .custom_flags(libc::O_NONBLOCK)
            .open(self.path(text))
    }

    #[track_caller]
    pub fn assert_held_up(&self, text: &str, write: bool) {
        let refusal = self.open_locally(text, write).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::WouldBlock);
    }

    #[track_caller]
    pub fn next_report(&self) -> InodeKey {
        self.reports.lock().recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn assert_reported(&self, lease: &FileLease) {
        assert_eq!(self.next_report(), lease.node().key());
        assert!(lease.is_broken());
    }

    /// The second of two deliberate reports comes after a whole look at everything before them.
    #[track_caller]
    pub fn assert_quiet(&self, lease: &FileLease) {
        for _ in 0..2 {
            let marker = self.leased("marker", Excludes::Writers);
            std::fs::remove_file(self.path("marker")).unwrap();
            self.assert_reported(&marker);
        }
        assert!(!lease.is_broken());
    }
}
