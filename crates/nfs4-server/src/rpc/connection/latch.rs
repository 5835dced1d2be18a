//! A flag that is raised once, and that tasks can wait for.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use event_listener::Event;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[derive(Default)]
pub(super) struct Latch {
    is_raised: AtomicBool,
    raised: Event,
}

impl Latch {
    pub(super) async fn wait(&self) {
        let raised = self.raised.listen();
        if !self.is_raised() {
            raised.await;
        }
    }

    pub(super) fn is_raised(&self) -> bool {
        self.is_raised.load(SeqCst)
    }

    pub(super) fn raise(&self) {
        self.is_raised.store(true, SeqCst);
        self.raised.notify(usize::MAX);
    }

    /// The kernel knows of a hangup even while earlier bytes are unread.
    pub(super) fn raise_if_hung_up(&self, socket: impl AsFd) {
        let mut watched = [PollFd::new(&socket, PollFlags::RDHUP)];
        if poll(&mut watched, Some(&Timespec::default())) == Ok(1) {
            self.raise();
        }
    }
}
