//! The store against a real etcd of one member, on loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use etcd_client::GetOptions;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::contract::{self, client};
use crate::group::{Candidate, Group, GroupError, Settings, Tenure};
use crate::store::{Opened, RecordChange, RecordStore, StoreError, etcd};

const PATIENCE: Duration = Duration::from_secs(60);

struct Etcd(Child);

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An elected member of a new group.
struct Elected {
    candidate: Option<Candidate>,
    seat: String,
    group: Group,
    address: SocketAddr,
    runtime: Runtime,
    _etcd: Etcd,
    home: TempDir,
}

impl Elected {
    fn new() -> Self {
        let (home, runtime) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
        let address = listen().local_addr().unwrap();
        let url = format!("http://{address}");
        let etcd = Command::new("etcd")
            .args([
                "--listen-client-urls",
                &url,
                "--advertise-client-urls",
                &url,
            ])
            .args(["--listen-peer-urls", "http://127.0.0.1:0"])
            .current_dir(&home)
            .stderr(Stdio::null())
            .spawn();
        let etcd = Etcd(etcd.expect("cannot run etcd"));
        let group = group_at(address, PATIENCE);
        let candidate = runtime.block_on(async {
            let candidate = Candidate::stand(&group, "nfs-a".into()).unwrap();
            let elected = tokio::time::timeout(PATIENCE, candidate.elected());
            elected.await.expect("no election");
            candidate
        });
        Self {
            seat: candidate.seat(),
            candidate: Some(candidate),
            group,
            address,
            runtime,
            _etcd: etcd,
            home,
        }
    }

    fn open_with(&self, group: Group) -> Opened {
        let seat = self.seat.clone();
        etcd::open(&self.home.path().join("state"), Tenure { group, seat }).unwrap()
    }

    fn open(&self) -> Box<dyn RecordStore> {
        self.open_with(group_at(self.address, PATIENCE)).records
    }
}

fn group_at(address: SocketAddr, timeout: Duration) -> Group {
    let settings = Settings {
        name: "homes".into(),
        urls: vec![format!("http://{address}")],
        timeout,
        authorities: None,
        certificate: None,
        login: None,
    };
    Group::new(&settings).unwrap()
}

fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// Passes on as many of its clients' packets as `allowed` says, and then hangs up on them.
fn start_relay(etcd: SocketAddr, allowed: Arc<Mutex<Option<usize>>>) -> SocketAddr {
    let listener = listen();
    let address = listener.local_addr().unwrap();
    let relay = move |near: TcpStream| -> io::Result<()> {
        let far = TcpStream::connect(etcd)?;
        let (mut from, mut to) = (far.try_clone()?, near.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let mut packet = [0; 4096];
        while let length @ 1.. = (&near).read(&mut packet)? {
            match &mut *allowed.lock() {
                Some(0) => break,
                Some(left) => *left -= 1,
                None => {}
            }
            (&far).write_all(&packet[..length])?;
        }
        near.shutdown(Shutdown::Both)?;
        far.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let relay = relay.clone();
            thread::spawn(move || relay(near));
        }
    });
    address
}

fn insert(name: &[u8]) -> RecordChange {
    RecordChange::Insert(client(true, name, b"principal"))
}

#[test]
#[ignore = "needs etcd"]
fn changes_apply_in_order_and_last() {
    let elected = Elected::new();
    contract::changes_apply_in_order_and_last(|| elected.open());
}

#[test]
#[ignore = "needs etcd"]
fn a_failed_apply_is_atomic_and_the_next_succeeds() {
    let (elected, allowed) = (Elected::new(), Arc::default());
    let relay = start_relay(elected.address, Arc::clone(&allowed));
    let opened = elected.open_with(group_at(relay, Duration::from_secs(3)));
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
    elected.open().apply(&changes).unwrap();
    assert!(elected.open().load().unwrap().clients == clients);
}

#[test]
#[ignore = "needs etcd"]
fn a_late_copy_of_a_write_brings_no_record_back() {
    let elected = Elected::new();
    // Both go on from the same sequence number, so the second repeats the first.
    let (store, late) = (elected.open(), elected.open());
    store.apply(&[insert(b"gone")]).unwrap();
    let (sessions, name) = (true, b"gone".into());
    store
        .apply(&[RecordChange::Remove { sessions, name }])
        .unwrap();
    late.apply(&[insert(b"gone")]).unwrap();
    assert_eq!(store.load().unwrap().clients, []);
}

#[test]
#[ignore = "needs etcd"]
fn a_member_that_has_lost_the_seat_writes_nothing() {
    let mut elected = Elected::new();
    let (store, mut candidate) = (elected.open(), elected.candidate.take().unwrap());
    let _successor = elected.runtime.block_on(async {
        candidate.resign().await.unwrap();
        let successor = Candidate::stand(&elected.group, "nfs-b".into()).unwrap();
        successor.elected().await;
        successor
    });
    let refusal = store.apply(&[insert(b"late")]).unwrap_err();
    assert!(matches!(refusal, StoreError::Group(GroupError::Deposed)));
    assert_eq!(store.load().unwrap().clients, []);
}

#[test]
#[ignore = "needs etcd"]
fn version_1_has_these_keys_and_values() {
    let elected = Elected::new();
    let opened = elected.open_with(group_at(elected.address, PATIENCE));
    let lease = RecordChange::Lease(Duration::from_secs(90));
    opened.records.apply(&[insert(b"n\xff"), lease]).unwrap();
    let candidate = elected.candidate.as_ref().unwrap();
    let found = elected.runtime.block_on(async {
        candidate.announce().await.unwrap();
        let all = GetOptions::new().with_all_keys();
        elected.group.get("", Some(all)).await.unwrap()
    });

    let (id, identity) = (&candidate.member().id, opened.identity.to_text());
    let member = format!("/nfs4d/homes/v1/election/member/{id}");
    let seat = format!("{id} 60000 nfs-a");
    let literal: [(&[u8], &[u8]); 8] = [
        (member.as_bytes(), b"nfs-a"),
        (b"/nfs4d/homes/v1/election/ready", id.as_bytes()),
        (b"/nfs4d/homes/v1/election/server", seat.as_bytes()),
        (b"/nfs4d/homes/v1/identity", identity.as_bytes()),
        (b"/nfs4d/homes/v1/records/client/1/n\xff", b"principal"),
        (b"/nfs4d/homes/v1/records/format", b"\0\0\0\x01"),
        (
            b"/nfs4d/homes/v1/records/lease",
            b"\0\0\0\x14\xf4\x6b\x04\0",
        ),
        (b"/nfs4d/homes/v1/sequence", b"0000000000000004"),
    ];
    let found: Vec<_> = found
        .kvs()
        .iter()
        .map(|it| (it.key(), it.value()))
        .collect();
    assert_eq!(found, literal);
}
