//! Tests that every [`RecordStore`] must pass.

use std::time::Duration;

use crate::store::{RecordChange, RecordStore, Recorded, StoredClient};

pub fn client(sessions: bool, name: &[u8], principal: &[u8]) -> StoredClient {
    StoredClient::new(sessions, name.into(), principal.into())
}

pub fn holdings(sessions: bool, name: &[u8], bits: Option<u8>) -> RecordChange {
    RecordChange::Holdings {
        sessions,
        name: name.into(),
        bits,
    }
}

/// `open` gives the same store each time, empty at first.
pub fn changes_apply_in_order_and_last(open: impl Fn() -> Box<dyn RecordStore>) {
    let insert =
        |sessions, name, principal| RecordChange::Insert(client(sessions, name, principal));
    let remove = |sessions, name: &[u8]| RecordChange::Remove {
        sessions,
        name: name.into(),
    };
    let store = open();
    assert_eq!(store.load().unwrap(), Recorded::default());
    let first = [
        RecordChange::Lease(Duration::from_secs(90)),
        insert(false, b"both", b"old"),
        insert(true, b"both", b"other"),
        insert(true, b"gone", b""),
        remove(true, b"gone"),
        remove(true, b""),
        insert(true, b"", b""),
        holdings(false, b"both", Some(1)),
        holdings(true, b"both", Some(2)),
        holdings(true, b"", Some(4)),
        holdings(true, b"gone", None),
    ];
    store.apply(&first).unwrap();
    store.apply(&[]).unwrap();
    let lease = Duration::from_millis(1500);
    let second = [
        insert(false, b"both", b"new"),
        insert(true, &[0xff; 1024], b"\0"),
        remove(false, b""),
        holdings(true, b"both", Some(0)),
        holdings(true, b"", None),
        RecordChange::Lease(lease),
    ];
    store.apply(&second).unwrap();

    let expected = Recorded {
        clients: vec![
            client(false, b"both", b"new"),
            client(true, b"", b""),
            client(true, b"both", b"other"),
            client(true, &[0xff; 1024], b"\0"),
        ],
        holdings: [((false, b"both".into()), 1), ((true, b"both".into()), 0)].into(),
        lease: Some(lease),
    };
    assert_eq!(store.load().unwrap(), expected);
    drop(store);
    assert_eq!(open().load().unwrap(), expected);
}

/// `allow_writes(Some(n))` makes the store's medium fail after `n` more steps.
pub fn a_failed_apply_is_atomic_and_the_next_succeeds(
    store: &dyn RecordStore,
    allow_writes: impl Fn(Option<usize>),
) {
    for steps in 0.. {
        let pair = [false, true].map(|sessions| client(sessions, &[steps], b""));
        let changes = pair.clone().map(RecordChange::Insert);
        let stored = || {
            let clients = store.load().unwrap().clients;
            pair.iter().filter(|one| clients.contains(one)).count()
        };
        allow_writes(Some(steps.into()));
        if store.apply(&changes).is_ok() {
            assert!(steps > 0, "nothing was written");
            return;
        }
        assert!(store.apply(&changes).is_err());
        allow_writes(None);
        assert_ne!(stored(), 1);
        store.apply(&changes).unwrap();
        let clients = store.load().unwrap().clients;
        assert_eq!(clients.len(), 2 * usize::from(steps + 1));
    }
}
