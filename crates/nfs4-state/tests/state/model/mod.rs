//! Drives the manager and a [`Reference`] through the same steps, and compares them after each.
//! The fuzz target `state` includes this module too.

mod actions;
mod bad_requests;
mod compare;
mod directories;
mod locking;
mod reference;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use reference::{Holder, Reference};
use step::{CLIENTS, Step};

use crate::fixture::*;

/// One run of the server, from a start to a crash.
struct World<'a> {
    server: &'a Server,
    reference: Reference,
    /// Each client's latest incarnation, which may have expired.
    peers: BTreeMap<usize, Peer<'a>>,
    /// Who has asked to wait for a lock, and so may be in line for it.
    waiters: Vec<(Holder, Range)>,
    /// So much time has just passed that the next tick must look for idle delegations.
    is_idle_review_due: bool,
    history: &'a mut History,
    seen: &'a mut Outcomes,
}

/// What outlasts a restart.
#[derive(Default)]
pub struct History {
    /// Every stateid so far, with its client and file.
    pub issued: Vec<(ClientId, StateId, FileKey)>,
}

/// Panics if the manager goes wrong.
pub fn check(input: &[Encoded], seen: &mut Outcomes) -> History {
    let steps = Vec::from_iter(input.iter().copied().map(Step::decode));
    let mut history = History::default();
    let mut server = Server::durable();
    let mut runs = steps.split(|step| matches!(step, Step::Restart)).peekable();
    while let Some(steps) = runs.next() {
        let mut world = World::start(&server, &mut history, seen);
        steps.iter().for_each(|&step| world.take(step));
        if runs.peek().is_none() {
            world.take(Step::Pass {
                seconds: DAY + LEASE + 1,
                renewing: 0,
            });
            server.assert_empty();
            assert_eq!(server.on_record(), [""; 0]);
        }
        let (next, token) = (server.restart(), server.token.clone());
        server = next;
        assert_eq!(
            std::sync::Arc::strong_count(&token),
            1,
            "state outlives its manager"
        );
    }
    history
}

impl<'a> World<'a> {
    fn start(server: &'a Server, history: &'a mut History, seen: &'a mut Outcomes) -> Self {
        let mut world = Self {
            server,
            reference: Reference::default(),
            peers: BTreeMap::new(),
            waiters: Vec::new(),
            is_idle_review_due: false,
            history,
            seen,
        };
        let known: BTreeSet<_> = (0..CLIENTS.len())
            .filter(|&it| world.is_on_record(it))
            .collect();
        world.reference.awaited = (!known.is_empty()).then_some(known);
        world
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Act(client, action) => {
                if !self.renew(client) {
                    self.connect(client);
                }
                self.act(client, action);
            }
            Step::Pass { seconds, renewing } => {
                self.server.advance(seconds);
                self.reference.now += seconds;
                for client in (0..CLIENTS.len()).filter(|client| renewing >> client & 1 == 1) {
                    self.renew(client);
                }
                self.is_idle_review_due = seconds >= 5;
            }
            Step::MemoryRunsShort => self.tick(true),
            Step::Evict(client) => {
                if let Some(peer) = self.peers.get(&client) {
                    let result = self.server.run(
                        self.server
                            .state
                            .clients()
                            .evict(peer.id, self.server.now()),
                    );
                    assert_eq!(result.is_ok(), self.reference.clients.contains_key(&client));
                    self.reference.remove(client);
                }
            }
            Step::Reboot(client) => self.connect(client),
            Step::Restart => unreachable!("a restart ends the run"),
        }
        self.tick(false);
        self.compare();
    }

    /// Says whether the client still has a lease to renew.
    fn renew(&mut self, client: usize) -> bool {
        let Some(peer) = self.peers.get(&client) else {
            return false;
        };
        let Some(known) = self.reference.clients.get_mut(&client) else {
            assert!(matches!(
                peer.renew(),
                Err(Error::Expired | Error::BadSession)
            ));
            return false;
        };
        assert_eq!(peer.renew(), Ok(0));
        known.renewed = self.reference.now;
        true
    }

    fn connect(&mut self, client: usize) {
        let (name, minor) = CLIENTS[client];
        // The verifier must differ from that of the client's last incarnation.
        let verifier = Verifier((self.peers.get(&client).map_or(0, |old| old.id.0)).to_be_bytes());
        let peer = self.server.connect(
            minor,
            ClientOwner {
                name: name.as_bytes(),
                verifier,
            },
            1,
        );
        self.reference.remove(client);
        self.reference.connect(client);
        if peer.v41.is_some() && !self.reference.clients[&client].may_reclaim {
            peer.complete().unwrap();
            self.reference.complete(client);
        }
        self.peers.insert(client, peer);
        self.tick(false);
    }

    /// Lets both sides do all that is due.
    fn tick(&mut self, memory_is_short: bool) {
        self.server.state.set_memory_pressure(memory_is_short);
        self.server.pass(0);
        self.server.pass(0);
        self.server.state.set_memory_pressure(false);
        self.reference.tick(memory_is_short);
        self.recall_idle();
        self.recall_from_slow_holders();
        if self.acknowledge_revocations() {
            self.server.pass(0);
        }
    }

    /// A delegation is idle if its holder has closed the file, and is heard long after the grant.
    fn recall_idle(&mut self) {
        let (is_due, now) = (
            std::mem::take(&mut self.is_idle_review_due),
            self.reference.now,
        );
        for ((client, file), held) in self.reference.delegations.clone() {
            let reference = &self.reference;
            let limit = if held.kind == LockKind::Write { 30 } else { 60 };
            let is_idle = held.recalled.is_none()
                && !reference.has_lapsed(client)
                && reference.clients[&client].renewed >= held.granted + limit
                && !(reference.opens.keys()).any(|it| (it.0, it.2) == (client, file));
            if is_idle && (is_due || self.is_recalled(held.stateid, file)) {
                let held = self.reference.delegations.get_mut(&(client, file));
                held.unwrap().recalled = Some((now, now));
                self.seen.note("recalled an idle delegation");
            }
        }
    }

    /// A client that keeps a recalled delegation for a quarter of a lease has all of them recalled.
    fn recall_from_slow_holders(&mut self) {
        let (before, now) = (self.reference.delegations.clone(), self.reference.now);
        for (&(client, file), held) in before.iter().filter(|it| it.1.recalled.is_none()) {
            let of_client = before.iter().filter(|it| it.0.0 == client);
            let recalls = Vec::from_iter(of_client.filter_map(|it| it.1.recalled));
            let may = recalls.iter().any(|it| it.0 + LEASE / 4 < now);
            let must = recalls.iter().any(|it| it.1 + LEASE / 4 < now);
            if must || (may && self.is_recalled(held.stateid, file)) {
                let held = self.reference.delegations.get_mut(&(client, file));
                held.unwrap().recalled = Some((now, now));
            }
        }
    }

    fn is_recalled(&self, stateid: StateId, file: FileKey) -> bool {
        let recalled = self.server.state.delegations().recalled(file);
        recalled.iter().any(|it| it.stateid() == stateid)
    }

    fn acknowledge_revocations(&mut self) -> bool {
        let mut revoked = self.reference.delegations.clone();
        revoked.retain(|&(client, _), held| {
            let is_revoked = !self.server.state.delegations().is_outstanding(held.stateid);
            let (earliest, latest) = held
                .recalled
                .unwrap_or((self.reference.now, self.reference.now));
            if is_revoked {
                assert!(earliest + LEASE < self.reference.now, "revoked early");
                assert!(
                    !self.is_on_record(client),
                    "a revoked delegation could be reclaimed"
                );
            } else {
                assert!(self.reference.now <= latest + LEASE, "not revoked");
            }
            is_revoked
        });
        for (&(client, file), held) in &revoked {
            let peer = &self.peers[&client];
            assert!(peer.give_back(held.stateid, file).is_err());
            if peer.v41.is_some() {
                peer.free(held.stateid, "").unwrap();
            }
            self.reference.delegations.remove(&(client, file));
            self.reference.clients.get_mut(&client).unwrap().renewed = self.reference.now;
            self.seen.note("revoked");
        }
        !revoked.is_empty()
    }

    fn is_on_record(&self, client: usize) -> bool {
        self.server.is_on_record(CLIENTS[client].0)
    }
}
