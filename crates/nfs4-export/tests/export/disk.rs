//! A hook that records syncs, holds them up and fails them.

use nfs4_export::{Call, Hook, InodeKey, Node};
use parking_lot::{Condvar, Mutex};
use std::io;
use std::time::Duration;

#[derive(Default)]
pub struct Disk {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    begun: Vec<Option<InodeKey>>,
    /// Syncs from this number on wait.
    held_from: Option<usize>,
    /// Syncs from this number on do not wait after all.
    free_from: Option<usize>,
    failures_left: usize,
    ran_as: Vec<u32>,
}

impl Disk {
    /// Forgets the syncs so far, and holds up all that follow.
    pub fn hold(&self) {
        *self.state.lock() = State {
            held_from: Some(0),
            ..State::default()
        };
    }

    pub fn hold_only_those_begun(&self) {
        let mut state = self.state.lock();
        state.free_from = Some(state.begun.len());
    }

    pub fn release_one(&self) {
        *self.state.lock().held_from.as_mut().unwrap() += 1;
        self.changed.notify_all();
    }

    pub fn release_all(&self) {
        self.state.lock().held_from = None;
        self.changed.notify_all();
    }

    pub fn fail_next(&self) {
        self.state.lock().failures_left = 1;
    }

    pub fn await_begun(&self, syncs: usize) {
        let mut state = self.state.lock();
        let wait = self.changed.wait_while_for(
            &mut state,
            |state| state.begun.len() < syncs,
            Duration::from_secs(60),
        );
        assert!(!wait.timed_out(), "sync {syncs} never began");
    }

    pub fn syncs(&self) -> usize {
        self.state.lock().begun.len()
    }

    /// How many syncs were of this file, or of its whole file system.
    pub fn syncs_covering(&self, node: &Node) -> usize {
        let covers = |file: &&Option<InodeKey>| file.is_none_or(|key| key == node.key());
        self.state.lock().begun.iter().filter(covers).count()
    }

    /// The effective uid of each sync's thread.
    pub fn ran_as(&self) -> Vec<u32> {
        self.state.lock().ran_as.clone()
    }
}

impl Hook for Disk {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let Call::Flush { file } = call else {
            return Ok(());
        };
        let mut state = self.state.lock();
        let number = state.begun.len();
        state.begun.push(file);
        state.ran_as.push(rustix::process::geteuid().as_raw());
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| {
            state.held_from.is_some_and(|first| number >= first)
                && state.free_from.is_none_or(|first| number < first)
        });
        if state.failures_left == 0 {
            return Ok(());
        }
        state.failures_left -= 1;
        Err(rustix::io::Errno::IO.into())
    }
}
