//! The redb store: its format, and what becomes of it in crashes and on bad disks.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nfs4_state::{Holdings, PlannedStop};
use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};
use tempfile::TempDir;

use crate::store::contract::{self, client, detailed, holdings};
use crate::store::record_file::{self, RecordFile};
use crate::store::{
    RecordChange, RecordStore, Recorded, StateDirectory, StoreError, StoredHoldings, planned_stop,
};

struct TestDirectory {
    directory: StateDirectory,
    file: PathBuf,
    _temporary: TempDir,
}

impl TestDirectory {
    fn new() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        Self {
            directory: StateDirectory::open(temporary.path()).unwrap(),
            file: temporary.path().join("clients.redb"),
            _temporary: temporary,
        }
    }

    fn open(&self) -> Box<dyn RecordStore> {
        self.directory.records().unwrap()
    }

    /// Calls `before_step` ahead of each write, change of length and sync.
    fn open_watched(&self, before_step: Arc<BeforeStep>) -> RecordFile {
        drop(self.open());
        let opener = move |path: &std::path::Path| {
            let file = FileBackend::new(File::options().read(true).write(true).open(path)?);
            record_file::builder().create_with_backend(Watched(file, Arc::clone(&before_step)))
        };
        RecordFile::open_with(self.file.clone(), Box::new(opener)).unwrap()
    }

    fn assert_holds(&self, expected: &[(&[u8], &[u8])]) {
        let entries = record_file::read(&redb::Database::open(&self.file).unwrap()).unwrap();
        let entries = entries.iter().map(|(key, value)| (&key[..], &value[..]));
        assert_eq!(Vec::from_iter(entries), expected);
    }

    /// Opens a file with these contents. A refusal must leave it alone.
    fn load(&self, contents: &[u8]) -> Result<Recorded, StoreError> {
        fs::write(&self.file, contents).unwrap();
        let outcome = self.directory.records().and_then(|store| store.load());
        if let Err(error) = &outcome {
            assert!(fs::read(&self.file).unwrap() == contents, "it was changed");
            assert_eq!(error.to_string().lines().count(), 1);
        }
        outcome
    }
}

type BeforeStep = dyn Fn() -> io::Result<()> + Send + Sync;

struct Watched(FileBackend, Arc<BeforeStep>);

impl std::fmt::Debug for Watched {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

impl StorageBackend for Watched {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.1()?;
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.1()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.1()?;
        self.0.write(offset, data)
    }
}

fn sample() -> ([RecordChange; 3], Recorded) {
    let clients = [client(false, b"old", b"\x01p"), client(true, b"n\xff", b"")];
    let lease = Duration::from_secs(90);
    let [first, second] = clients.clone().map(RecordChange::Insert);
    let recorded = Recorded {
        clients: clients.into(),
        lease: Some(lease),
        ..Recorded::default()
    };
    ([first, second, RecordChange::Lease(lease)], recorded)
}

#[test]
fn changes_apply_in_order_and_last() {
    let home = TestDirectory::new();
    contract::changes_apply_in_order_and_last(|| home.open());
}

#[test]
fn only_the_record_that_the_token_names_is_read() {
    let home = TestDirectory::new();
    contract::only_the_record_that_the_token_names_is_read(|| home.open());
}

#[test]
fn a_full_disk_fails_only_the_applies_that_meet_it() {
    let home = TestDirectory::new();
    let allowed = Arc::new(Mutex::new(None::<usize>));
    let left = Arc::clone(&allowed);
    let store = home.open_watched(Arc::new(move || {
        if let Some(left) = &mut *left.lock() {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(())
    }));
    contract::a_failed_apply_is_atomic_and_the_next_succeeds(&store, |steps| {
        *allowed.lock() = steps;
    });
}

#[test]
fn format_2_has_these_bytes() {
    let home = TestDirectory::new();
    let (changes, recorded) = sample();
    home.open().apply(&changes).unwrap();
    home.assert_holds(&[
        (b"client/0/old", b"\x01p"),
        (b"client/1/n\xff", b""),
        (b"format", b"\0\0\0\x02"),
        (b"lease", b"\0\0\0\x14\xf4\x6b\x04\0"),
    ]);
    assert_eq!(home.open().load().unwrap(), recorded);
}

#[test]
fn holdings_and_the_token_have_these_bytes() {
    let home = TestDirectory::new();
    let old = (Holdings::LOCKS | Holdings::READ_DELEGATIONS).bits();
    let new = (Holdings::LOCKS | Holdings::WRITE_DELEGATIONS).bits();
    let store = home.open();
    store.apply(&sample().0).unwrap();
    let changes = [
        holdings(false, b"old", Some(old)),
        detailed(true, b"n\xff", new, b"details"),
    ];
    store.apply(&changes).unwrap();
    planned_stop::write(&*store, b"123456789");
    drop(store);
    home.assert_holds(&[
        (b"client/0/old", b"\x01p"),
        (b"client/1/n\xff", b""),
        (b"format", b"\0\0\0\x02"),
        (b"holdings/0/old", b"\x05"),
        (b"holdings/1/n\xff", b"\x09details"),
        (b"lease", b"\0\0\0\x14\xf4\x6b\x04\0"),
        (b"stop-token", b"\0\0\0\0\0\0\0\x09\xcb\xf4\x39\x26"),
    ]);
}

/// The bytes above say nothing of redb's own format, which a newer redb may drop.
#[test]
fn a_file_that_a_release_left_when_it_was_killed_opens_and_is_migrated_whole() {
    let mut expected = Recorded {
        holdings: [((false, b"old".into()), StoredHoldings::new(5, Vec::new()))].into(),
        has_old_format: true,
        ..sample().1
    };
    let home = TestDirectory::new();
    drop(home.open());
    assert_eq!(
        home.load(include_bytes!("clients-1.redb")).unwrap(),
        expected
    );

    let store = home.open();
    assert_eq!(store.load().unwrap(), expected, "opening migrates nothing");
    (expected.clone().take_over(store, Duration::ZERO)).unwrap();
    expected.has_old_format = false;
    assert_eq!(home.open().load().unwrap(), expected);
}

/// A store with the record of a planned stop, on a disk that is full while the flag is set.
fn stopped_and_full(home: &TestDirectory) -> (Box<dyn RecordStore>, Recorded, Arc<Mutex<bool>>) {
    let is_full = Arc::new(Mutex::new(false));
    let watched = Arc::clone(&is_full);
    let store = home.open_watched(Arc::new(move || match *watched.lock() {
        true => Err(io::ErrorKind::StorageFull.into()),
        false => Ok(()),
    }));
    store.apply(&sample().0).unwrap();
    store.apply(&[holdings(false, b"old", Some(0))]).unwrap();
    planned_stop::write(&store, &PlannedStop::default().to_bytes());
    let recorded = store.load().unwrap();
    *is_full.lock() = true;
    (Box::new(store), recorded, is_full)
}

#[test]
fn a_start_on_a_full_disk_uses_the_planned_stop_once() {
    let home = TestDirectory::new();
    let (store, recorded, _) = stopped_and_full(&home);
    let (previous, _) = recorded.take_over(store, Duration::ZERO).unwrap();
    assert!(previous.was_planned);

    let moved = home.directory.stored_records().unwrap();
    assert_eq!((moved.entries.len(), moved.planned_stop), (4, None));
    for _ in 0..2 {
        let store = home.open();
        let recorded = store.load().unwrap();
        let (previous, updater) = recorded.take_over(store, Duration::ZERO).unwrap();
        assert!(!previous.was_planned && !updater.is_behind());
        assert_eq!(previous.run.clients[0].holdings, None);
    }
}

#[test]
fn a_start_fails_if_it_can_remove_neither_the_token_nor_the_marker() {
    let home = TestDirectory::new();
    let (store, recorded, _) = stopped_and_full(&home);
    let marker = home.file.with_extension("current");
    fs::remove_file(&marker).unwrap();
    fs::create_dir(&marker).unwrap();
    assert!(recorded.take_over(store, Duration::ZERO).is_err());
}

#[test]
fn a_client_whose_change_may_have_been_applied_is_no_longer_surely_on_record() {
    let home = TestDirectory::new();
    let (store, recorded, is_full) = stopped_and_full(&home);
    let [old, other] = recorded.clients.clone().try_into().unwrap();
    let (_, mut updater) = recorded.take_over(store, Duration::ZERO).unwrap();
    let same = [RecordChange::Insert(old.clone())];
    assert!(updater.apply(&same).is_err() && updater.is_on_record(&old));
    let (sessions, name) = (other.sessions, other.name.clone());
    let stranger = client(false, b"old", b"another principal");
    let changes = [
        RecordChange::Insert(stranger.clone()),
        RecordChange::Remove { sessions, name },
    ];
    assert!(updater.apply(&changes).is_err());
    assert!(
        ![&old, &other, &stranger]
            .iter()
            .any(|it| updater.is_on_record(it))
    );

    *is_full.lock() = false;
    updater.apply(&same).unwrap();
    assert!(updater.is_on_record(&old) && !updater.is_behind());
    assert_eq!(updater.store().load().unwrap().stop_token, None);
}

#[test]
fn missing_or_unknown_holdings_mean_anything() {
    let home = TestDirectory::new();
    let store = home.open();
    store.apply(&sample().0).unwrap();
    for (bits, expected) in [
        (Some(2), Some(Holdings::DENY_MODES)),
        (Some(16), None),
        (None, None),
    ] {
        store.apply(&[holdings(false, b"old", bits)]).unwrap();
        let previous = store.load().unwrap().previous_run(Duration::ZERO, true);
        let loaded: Vec<_> = previous.clients.iter().map(|it| it.holdings).collect();
        assert_eq!(loaded, [expected, None]);
    }
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let home = TestDirectory::new();
    drop(home.open());
    let load_with = |key: &[u8], value: &[u8]| {
        let database = redb::Database::open(&home.file).unwrap();
        record_file::write(&database, [(key.into(), Some(value.into()))]).unwrap();
        drop(database);
        home.load(&fs::read(&home.file).unwrap())
    };
    let unknown_key = load_with(b"a", b"");
    assert!(matches!(unknown_key, Err(StoreError::DamagedRecords(_))));
    let newer = load_with(b"format", b"\0\0\0\x03");
    assert!(matches!(newer, Err(StoreError::NewerRecords(_))));
}

#[test]
fn garbage_and_cut_files_are_refused() {
    let home = TestDirectory::new();
    home.open().apply(&sample().0).unwrap();
    let sound = fs::read(&home.file).unwrap();
    let cuts = [0, 1, 9, 100, 320, 4096, 8192, sound.len() - 1].map(|length| &sound[..length]);
    for contents in cuts.into_iter().chain([&[0; 8192][..], &[0x5a; 8192]]) {
        let outcome = home.load(contents);
        let is_damaged = matches!(outcome, Err(StoreError::DamagedRecords(_)));
        assert!(is_damaged, "{} bytes gave {outcome:?}", contents.len());
    }
}

#[test]
fn a_flipped_bit_is_refused_or_harmless() {
    // No checksum covers the first 32 bytes of redb's header.
    const HEADER_BYTES: usize = 320;
    const FLAGS_AT: usize = 9;
    let full = std::env::var("NFS4D_TEST_FULL").is_ok_and(|value| value == "1");
    let home = TestDirectory::new();
    let (changes, recorded) = sample();
    let store = home.open();
    store.apply(&changes).unwrap();
    let killed = fs::read(&home.file).unwrap();
    drop(store);
    for sound in [fs::read(&home.file).unwrap(), killed] {
        let in_use = (HEADER_BYTES..sound.len()).filter(|&at| sound[at] != 0);
        let header = (0..HEADER_BYTES * 8)
            .filter(|bit| bit % 101 == 0 || bit / 8 == FLAGS_AT || (full && bit / 8 < 32));
        let pages = in_use.step_by(if full { 23 } else { 211 });
        let mut refused = 0;
        for bit in header.chain(pages.map(|at| at * 8 + at % 8)) {
            let mut contents = sound.clone();
            contents[bit / 8] ^= 1 << (bit % 8);
            match home.load(&contents) {
                Ok(loaded) => assert_eq!(loaded, recorded, "bit {bit}"),
                Err(StoreError::DamagedRecords(_)) => refused += 1,
                Err(other) => panic!("bit {bit}: {other}"),
            }
        }
        assert!(refused > 0);
    }
}

#[test]
fn a_kill_at_any_step_leaves_the_old_records_or_the_new() {
    let (home, restarted) = (TestDirectory::new(), TestDirectory::new());
    let images = Arc::new(Mutex::new(Vec::new()));
    let (taken, file) = (Arc::clone(&images), home.file.clone());
    let store = home.open_watched(Arc::new(move || {
        taken.lock().push(fs::read(&file)?);
        Ok(())
    }));
    let (changes, recorded) = sample();
    store.apply(&changes).unwrap();
    let steps_before_return = images.lock().len();
    drop(store);

    for (step, image) in images.lock().iter().enumerate() {
        let loaded = restarted.load(image).unwrap();
        let may_be_old = step < steps_before_return;
        assert!(loaded == recorded || (may_be_old && loaded == Recorded::default()));
    }
}

#[test]
fn a_crash_during_creation_leaves_only_a_draft() {
    let home = TestDirectory::new();
    fs::write(home.file.with_extension("new"), [0x5a; 5000]).unwrap();
    assert_eq!(home.open().load().unwrap(), Recorded::default());
}
