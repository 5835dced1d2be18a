//! A first-come, first-served lock that parks a task, not a thread.
//!
//! It lives inside the object that it orders, so it costs no allocation, and it is built on the
//! crate's own mutex, so a model checker sees into it.

use std::collections::VecDeque;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::{Arc, Mutex, Rank, assert_unlocked};

pub(crate) struct Gate(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    held: bool,
    next_ticket: u64,
    /// In ticket order. A waiter whose ticket is gone has been handed the gate.
    waiters: VecDeque<(u64, Waker)>,
}

impl Queue {
    fn position(&self, ticket: u64) -> Option<usize> {
        self.waiters
            .binary_search_by_key(&ticket, |waiter| waiter.0)
            .ok()
    }
}

impl Gate {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Rank::Leaf, Queue::default()))
    }

    fn release(&self) {
        let mut queue = self.0.lock();
        let next = queue.waiters.pop_front();
        queue.held = next.is_some();
        drop(queue);
        if let Some((_, waker)) = next {
            waker.wake();
        }
    }
}

struct Wait<'a> {
    gate: &'a Gate,
    ticket: Option<u64>,
}

impl Future for Wait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        assert_unlocked();
        let gate = self.gate;
        let mut queue = gate.0.lock();
        match self.ticket.map(|ticket| queue.position(ticket)) {
            None if queue.held => {
                let ticket = queue.next_ticket;
                queue.next_ticket += 1;
                queue.waiters.push_back((ticket, context.waker().clone()));
                self.ticket = Some(ticket);
                Poll::Pending
            }
            Some(Some(position)) => {
                queue.waiters[position].1.clone_from(context.waker());
                Poll::Pending
            }
            None | Some(None) => {
                queue.held = true;
                self.ticket = None;
                Poll::Ready(())
            }
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut queue = self.gate.0.lock();
        let waiter = queue
            .position(ticket)
            .and_then(|position| queue.waiters.remove(position));
        drop(queue);
        if waiter.is_none() {
            self.gate.release();
        }
    }
}

pub(crate) trait Gated {
    fn gate(&self) -> &Gate;
}

/// An object whose gate is held.
pub(crate) struct Held<T: Gated>(Arc<T>);

impl<T: Gated> Held<T> {
    pub(crate) async fn acquire(object: Arc<T>) -> Self {
        Wait {
            gate: object.gate(),
            ticket: None,
        }
        .await;
        Self(object)
    }

    pub(crate) fn try_acquire(object: Arc<T>) -> Option<Self> {
        let was_held = std::mem::replace(&mut object.gate().0.lock().held, true);
        (!was_held).then(|| Self(object))
    }

    /// Holds the gate of an object that nobody else can have seen.
    pub(crate) fn new(object: T) -> Self {
        object.gate().0.lock().held = true;
        Self(Arc::new(object))
    }
}

impl<T: Gated> Deref for Held<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: Gated> Drop for Held<T> {
    fn drop(&mut self) {
        self.0.gate().release();
    }
}
