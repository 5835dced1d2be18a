//! The store against a real etcd.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::GetOptions;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::etcd_server::{Etcd, LONG_TIMEOUT, SHORT_TIMEOUT, elect, group_at};
use crate::election::{Candidate, Leadership};
use crate::error::GroupError;
use crate::etcd::Group;
use crate::store::{MemberDirectory, Moved};
use nfs4_server::store::contract::{self, client, detailed, holdings};
use nfs4_server::store::{RecordChange, StateDirectory, Store, StoreError, planned_stop};

/// An elected member of a group.
struct Elected {
    candidate: Candidate,
    group: Group,
    runtime: Runtime,
    etcd: Etcd,
    home: TempDir,
}

impl Elected {
    fn new() -> Self {
        Self::on(Etcd::start())
    }

    fn on(etcd: Etcd) -> Self {
        let (home, runtime) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
        let group = group_at(etcd.address, LONG_TIMEOUT);
        let (candidate, _) = runtime.block_on(elect(&group, "nfs-a"));
        Self {
            candidate,
            group,
            runtime,
            etcd,
            home,
        }
    }

    fn open_with(&self, group: Group) -> Store {
        let leader = self.candidate.leader_value();
        let state_dir = self.home.path().join("state");
        crate::store::open(&state_dir, Leadership { group, leader }).unwrap()
    }

    fn open(&self) -> Store {
        self.open_with(group_at(self.etcd.address, LONG_TIMEOUT))
    }
}

/// Each client of [`many_records`] after the first 200 has this in its name, many times.
const LATE: &[u8] = b"late";

/// Records with their holdings, for several transactions.
fn many_records() -> Vec<RecordChange> {
    let pair = |number| {
        let mut name = format!("{number:03}").into_bytes();
        name.extend(LATE.repeat(if number < 200 { 0 } else { 10 }));
        [insert(&name), holdings(true, &name, Some(1))]
    };
    (0..300).flat_map(pair).collect()
}

fn insert(name: &[u8]) -> RecordChange {
    RecordChange::Insert(client(true, name, b"principal"))
}

#[test]
#[ignore = "needs etcd"]
fn changes_apply_in_order_and_last() {
    let elected = Elected::new();
    contract::changes_apply_in_order_and_last(|| elected.open().records);
}

#[test]
#[ignore = "needs etcd"]
fn only_the_record_that_the_token_names_is_read() {
    let elected = Elected::new();
    contract::only_the_record_that_the_token_names_is_read(|| elected.open().records);
}

#[test]
#[ignore = "needs etcd"]
fn the_planned_stop_of_a_million_opens_is_written_and_read_back() {
    let elected = Elected::new();
    let (store, record) = (elected.open().records, b"an open".repeat(50_000_000 / 7));
    store.write_planned_stop(&record).unwrap();
    assert!(store.read_planned_stop(u64::MAX).unwrap() == record);
}

#[test]
#[ignore = "needs etcd"]
fn a_planned_stop_that_is_cut_short_leaves_no_token_and_no_chunk() {
    let elected = Elected::new();
    let opened = elected.open_with(group_at(elected.etcd.relay_without(LATE), SHORT_TIMEOUT));
    let record = [vec![0; 1 << 20], LATE.repeat(1000)].concat();
    planned_stop::write(&*opened.records, &record);
    let store = elected.open().records;
    assert_eq!(store.load().unwrap().stop_token, None);
    assert_eq!(store.read_planned_stop(u64::MAX).unwrap().len(), 0);
}

#[test]
#[ignore = "needs etcd"]
fn a_planned_stop_that_could_fill_etcd_is_not_begun() {
    let elected = Elected::new();
    let store = elected.open().records;
    // Half of the default quota. Pages that are never touched take no memory.
    let refusal = store.write_planned_stop(&vec![0; 1 << 30]).unwrap_err();
    assert!(refusal.to_string().contains("quota"), "{refusal}");
    assert_eq!(store.read_planned_stop(u64::MAX).unwrap().len(), 0);
}

#[test]
#[ignore = "needs etcd"]
fn large_holdings_are_written_in_several_transactions_each_with_its_record() {
    let elected = Elected::new();
    let pair = |number: u8| {
        let filling = if number < 30 { b"soon" } else { LATE };
        [
            insert(&[number]),
            detailed(true, &[number], 1, &filling.repeat(25 << 10)),
        ]
    };
    // The lease comes first, so that a cut after an even number of changes would split a client.
    let lease = RecordChange::Lease(Duration::from_secs(90));
    let changes = Vec::from_iter([lease].into_iter().chain((0..40).flat_map(pair)));
    let opened = elected.open_with(group_at(elected.etcd.relay_without(LATE), SHORT_TIMEOUT));
    assert!(opened.records.apply(&changes).is_err());
    let store = elected.open().records;
    let recorded = store.load().unwrap();
    assert!((1..=30).contains(&recorded.clients.len()));
    assert_eq!(recorded.holdings.len(), recorded.clients.len());
    store.apply(&changes).unwrap();
    assert_eq!(store.load().unwrap().holdings.len(), 40);
}

#[test]
#[ignore = "needs etcd"]
fn a_failed_apply_is_atomic_and_the_next_succeeds() {
    let (elected, allowed) = (Elected::new(), Arc::new(Mutex::new(None::<usize>)));
    let packets = Arc::clone(&allowed);
    let relay = elected.etcd.relay(move |_| match &mut *packets.lock() {
        Some(left) => left.checked_sub(1).map(|fewer| *left = fewer).is_some(),
        None => true,
    });
    let opened = elected.open_with(group_at(relay, SHORT_TIMEOUT));
    contract::a_failed_apply_is_atomic_and_the_next_succeeds(&*opened.records, |steps| {
        *allowed.lock() = steps;
    });
}

#[test]
#[ignore = "needs etcd"]
fn ten_thousand_clients_with_the_longest_names_are_written_at_once_and_read_back() {
    let elected = Elected::new();
    let name = |number| format!("{number:01024}");
    let clients: Vec<_> = (0..10_000)
        .map(|number| client(true, name(number).as_bytes(), b""))
        .collect();
    let changes: Vec<_> = clients.iter().cloned().map(RecordChange::Insert).collect();
    elected.open().records.apply(&changes).unwrap();
    assert!(elected.open().records.load().unwrap().clients == clients);
}

#[test]
#[ignore = "needs etcd"]
fn a_write_that_fails_between_transactions_keeps_each_record_with_its_holdings() {
    let elected = Elected::new();
    let opened = elected.open_with(group_at(elected.etcd.relay_without(LATE), SHORT_TIMEOUT));
    assert!(opened.records.apply(&many_records()).is_err());
    let recorded = elected.open().records.load().unwrap();
    assert!((100..=200).contains(&recorded.clients.len()));
    assert_eq!(recorded.holdings.len(), recorded.clients.len());
}

#[test]
#[ignore = "needs etcd"]
fn a_move_that_was_cut_short_lets_no_server_start_until_it_is_repeated() {
    let (etcd, home) = (Etcd::start(), tempfile::tempdir().unwrap());
    let open_alone = || StateDirectory::open(home.path());
    let stop = b"stop".repeat(300_000);
    let (identity, recorded) = {
        let directory = open_alone().unwrap();
        let (identity, records) = (directory.identity().unwrap(), directory.records().unwrap());
        records.apply(&many_records()).unwrap();
        planned_stop::write(&*records, &stop);
        (identity, records.load().unwrap())
    };
    let runtime = Runtime::new().unwrap();
    let move_through = |address, timeout| {
        let group = group_at(address, timeout);
        runtime.block_on(MemberDirectory::move_state(home.path(), &group, "a".into()))
    };
    // This election only waits for etcd to start.
    runtime.block_on(async {
        let (mut probe, _) = elect(&group_at(etcd.address, LONG_TIMEOUT), "a").await;
        probe.resign().await.unwrap();
    });

    assert!(move_through(etcd.relay_without(LATE), SHORT_TIMEOUT).is_err());
    let as_member = MemberDirectory::lock(home.path()).err();
    assert!(matches!(as_member, Some(GroupError::NotMoved(_))));
    assert!(open_alone().unwrap().identity().is_err());

    let moved = move_through(etcd.address, LONG_TIMEOUT).unwrap();
    assert_eq!(moved, Moved::Now { clients: 300 });
    let elected = Elected::on(etcd);
    let opened = elected.open();
    assert!(opened.identity == identity);
    assert_eq!(opened.records.load().unwrap(), recorded);
    assert!(planned_stop::read(&*opened.records, &recorded.stop_token.unwrap()) == Some(stop));
    assert!(!home.path().join("planned-stop").exists());
}

#[test]
#[ignore = "needs etcd"]
fn a_late_copy_of_a_write_brings_no_record_back() {
    let elected = Elected::new();
    // Both stores start at the same sequence number, so `late` repeats the first write.
    let (store, late) = (elected.open().records, elected.open().records);
    store.apply(&[insert(b"gone")]).unwrap();
    let (sessions, name) = (true, b"gone".into());
    let remove = RecordChange::Remove { sessions, name };
    store.apply(&[remove]).unwrap();
    late.apply(&[insert(b"gone")]).unwrap();
    assert_eq!(store.load().unwrap().clients, []);
}

#[test]
#[ignore = "needs etcd"]
fn a_former_leader_writes_nothing() {
    let mut elected = Elected::new();
    let store = elected.open().records;
    let _successor = elected.runtime.block_on(async {
        elected.candidate.resign().await.unwrap();
        elect(&elected.group, "nfs-b").await
    });
    let refusal = store.apply(&[insert(b"late")]).unwrap_err();
    assert!(
        matches!(refusal, StoreError::External(error) if matches!(error.downcast_ref(), Some(GroupError::NotLeader)))
    );
    assert_eq!(store.load().unwrap().clients, []);
}

#[test]
#[ignore = "needs etcd"]
fn version_1_has_these_keys_and_values() {
    let elected = Elected::new();
    let opened = elected.open();
    let lease = RecordChange::Lease(Duration::from_secs(90));
    opened.records.apply(&[insert(b"n\xff"), lease]).unwrap();
    planned_stop::write(&*opened.records, b"123456789");
    let candidate = &elected.candidate;
    let found = elected.runtime.block_on(async {
        candidate.announce_ready().await.unwrap();
        let all = GetOptions::new().with_all_keys();
        elected.group.get("", Some(all)).await.unwrap()
    });

    let (id, identity) = (&candidate.member().id, opened.identity.to_text());
    let member = format!("/nfs4d/homes/v1/election/member/{id}");
    let leader = format!("{id} 60000 nfs-a");
    let literal: [(&[u8], &[u8]); 10] = [
        (member.as_bytes(), b"nfs-a"),
        (b"/nfs4d/homes/v1/election/ready", id.as_bytes()),
        (b"/nfs4d/homes/v1/election/server", leader.as_bytes()),
        (b"/nfs4d/homes/v1/identity", identity.as_bytes()),
        (b"/nfs4d/homes/v1/planned-stop/00000000", b"123456789"),
        (b"/nfs4d/homes/v1/records/client/1/n\xff", b"principal"),
        (b"/nfs4d/homes/v1/records/format", b"\0\0\0\x02"),
        (
            b"/nfs4d/homes/v1/records/lease",
            b"\0\0\0\x14\xf4\x6b\x04\0",
        ),
        (
            b"/nfs4d/homes/v1/records/stop-token",
            b"\0\0\0\0\0\0\0\x09\xcb\xf4\x39\x26",
        ),
        (b"/nfs4d/homes/v1/sequence", b"0000000000000006"),
    ];
    let found = Vec::from_iter(found.kvs().iter().map(|it| (it.key(), it.value())));
    assert_eq!(found, literal);
}
