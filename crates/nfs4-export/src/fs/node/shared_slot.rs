//! A shared value of one file, which can be replaced while others still use the old one.
//!
//! An `ArcSwap` would visit every thread whenever it is replaced or dropped.

use parking_lot::RwLock;
use std::sync::Arc;

pub(crate) struct SharedSlot<T: ?Sized>(RwLock<Option<Arc<T>>>);

impl<T: ?Sized> Default for SharedSlot<T> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<T: ?Sized> SharedSlot<T> {
    pub(crate) fn new(value: Option<Arc<T>>) -> Self {
        Self(RwLock::new(value))
    }

    pub(crate) fn get(&self) -> Option<Arc<T>> {
        self.0.read().clone()
    }

    /// Gives the old value, which is dropped with no lock held.
    pub(crate) fn replace(&self, value: Option<Arc<T>>) -> Option<Arc<T>> {
        std::mem::replace(&mut self.0.write(), value)
    }
}
