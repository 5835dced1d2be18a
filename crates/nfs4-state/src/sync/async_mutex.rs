//! A first-come, first-served lock that parks a task, not a thread.
//!
//! It lives inside the object that it guards, so it costs no allocation until a task waits. It is
//! built on this module's primitives, not taken from a crate, so that shuttle can see into it.

use std::task::{Context, Poll, Waker};

use super::Ordering::{Acquire, Relaxed, Release};
use super::{Arc, AtomicU32, Mutex, Rank, assert_unlocked};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and there may be waiters. This state is entered and left only under the queue's lock.
const AWAITED: u32 = 2;

pub(crate) struct AsyncMutex {
    state: AtomicU32,
    /// Allocated for the first waiter. Most mutexes never have one.
    queue: Mutex<Option<Box<Queue>>>,
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// In ticket order. A waiter whose ticket is gone has been handed the mutex.
    waiters: std::collections::VecDeque<(u64, Waker)>,
}

impl Queue {
    fn position(&self, ticket: u64) -> Option<usize> {
        self.waiters.binary_search_by_key(&ticket, |it| it.0).ok()
    }
}

impl AsyncMutex {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            state: AtomicU32::new(FREE),
            queue: Mutex::new(Rank::Leaf, None),
        }
    }

    /// A mutex with waiters is never free, so this overtakes nobody.
    #[inline]
    fn try_lock(&self) -> bool {
        self.state
            .compare_exchange(FREE, HELD, Acquire, Relaxed)
            .is_ok()
    }

    #[inline]
    fn release(&self) {
        let freed = self.state.compare_exchange(HELD, FREE, Release, Relaxed);
        if freed.is_err() {
            self.hand_over();
        }
    }

    #[cold]
    fn hand_over(&self) {
        let mut queue = self.queue.lock();
        let next = queue.as_mut().and_then(|it| it.waiters.pop_front());
        if next.is_none() {
            self.state.store(FREE, Release);
        }
        drop(queue);
        if let Some((_, waker)) = next {
            waker.wake();
        }
    }
}

struct Wait<'a> {
    mutex: &'a AsyncMutex,
    ticket: Option<u64>,
}

impl Future for Wait<'_> {
    type Output = ();

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        assert_unlocked();
        let mutex = self.mutex;
        let mut queue = mutex.queue.lock();
        let queue = queue.get_or_insert_default();
        match self.ticket.map(|ticket| queue.position(ticket)) {
            None if mutex.state.swap(AWAITED, Acquire) != FREE => {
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
                self.ticket = None;
                Poll::Ready(())
            }
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut queue = self.mutex.queue.lock();
        let waiter = queue
            .as_mut()
            .and_then(|it| it.waiters.remove(it.position(ticket)?));
        drop(queue);
        if waiter.is_none() {
            self.mutex.release();
        }
    }
}

/// An object whose [`AsyncMutex`] is held.
#[derive(derive_more::Deref)]
pub(crate) struct AsyncGuard<T: AsRef<AsyncMutex>>(Arc<T>);

impl<T: AsRef<AsyncMutex>> AsyncGuard<T> {
    pub(crate) async fn acquire(object: Arc<T>) -> Self {
        assert_unlocked();
        let (mutex, ticket) = (T::as_ref(&object), None);
        if !mutex.try_lock() {
            Wait { mutex, ticket }.await;
        }
        Self(object)
    }

    pub(crate) fn try_acquire(object: Arc<T>) -> Option<Self> {
        T::as_ref(&object).try_lock().then(|| Self(object))
    }

    /// Locks a new object, which no other thread can have seen.
    pub(crate) fn new(object: T) -> Self {
        let object = Arc::new(object);
        T::as_ref(&object).state.store(HELD, Relaxed);
        Self(object)
    }
}

impl<T: AsRef<AsyncMutex>> Drop for AsyncGuard<T> {
    fn drop(&mut self) {
        T::as_ref(&self.0).release();
    }
}
