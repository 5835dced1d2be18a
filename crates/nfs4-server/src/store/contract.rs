//! Tests that every [`RecordStore`] must pass.

use std::time::Duration;

use crate::store::{
    RecordChange, RecordStore, Recorded, StoredClient, StoredHoldings, planned_stop,
};

pub fn client(sessions: bool, name: &[u8], principal: &[u8]) -> StoredClient {
    StoredClient::new(sessions, name.into(), principal.into())
}

pub fn holdings(sessions: bool, name: &[u8], kinds: Option<u8>) -> RecordChange {
    RecordChange::Holdings {
        sessions,
        name: name.into(),
        holdings: kinds.map(|kinds| StoredHoldings::new(kinds, Vec::new())),
    }
}

pub fn detailed(sessions: bool, name: &[u8], kinds: u8, details: &[u8]) -> RecordChange {
    RecordChange::Holdings {
        sessions,
        name: name.into(),
        holdings: Some(StoredHoldings::new(kinds, details.into())),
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
        detailed(false, b"both", 1, b"\0details"),
        detailed(true, b"both", 2, b"replaced"),
        RecordChange::StopToken(Some(b"token".into())),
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
        holdings: [
            (
                (false, b"both".into()),
                StoredHoldings::new(1, b"\0details".into()),
            ),
            ((true, b"both".into()), StoredHoldings::new(0, Vec::new())),
        ]
        .into(),
        lease: Some(lease),
        stop_token: Some(b"token".into()),
        has_old_format: false,
    };
    assert_eq!(store.load().unwrap(), expected);
    drop(store);
    assert_eq!(open().load().unwrap(), expected);
}

/// `open` gives the same store each time, empty at first.
pub fn only_the_record_that_the_token_names_is_read(open: impl Fn() -> Box<dyn RecordStore>) {
    let read = || {
        let store = open();
        planned_stop::read(&*store, &store.load().unwrap().stop_token.unwrap())
    };
    let long = Vec::from_iter((0..3_000_001_u32).map(|at| (at % 251) as u8));
    open().remove_planned_stop().unwrap();
    for record in [&long[..], &long[7..1 << 20], b"short"] {
        planned_stop::write(&*open(), record);
        assert!(read().as_deref() == Some(record));
    }
    for other in [&b"shore"[..], b"shor", b""] {
        open().write_planned_stop(other).unwrap();
        assert_eq!(read(), None);
    }
    planned_stop::write(&*open(), &long);
    open().remove_planned_stop().unwrap();
    assert_eq!(read(), None);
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
