//! What the embedding server tells the manager about itself.

use super::{ClientId, LockKind, Range, Result};

/// The types that the embedding server keeps in the state, and the questions that it answers.
///
/// The functions are called under short locks, and replies, channels and handles are cloned and
/// dropped under them. All of that should be quick, and none of it may call the manager.
pub trait Host: 'static {
    /// Attached to a file for as long as it has state. Built and dropped under no mutex.
    type File: Default + Send + Sync + 'static;
    /// A reply that is kept for a retry, by a slot or a 4.0 owner.
    type Reply: Clone + Send + 'static;
    /// The way to call a client back: a 4.0 callback address or a session's back channel.
    type Channel: Clone + Send + Sync + 'static;
    /// The file handle by which a callback names a file to its client.
    type Handle: Clone + Send + Sync + 'static;
    /// Attached to a delegation until it is returned or revoked. Dropped under no mutex.
    type Delegation: Send + Sync + 'static;

    /// Whether callbacks get through. Every SEQUENCE asks.
    fn health(_channel: &Self::Channel) -> ChannelHealth {
        ChannelHealth::Unused
    }

    /// Whether the server cannot reach a file at present. A client cannot write back its cached
    /// data then, so the time to return a delegation starts only when the file is back.
    fn is_away(_file: &Self::File) -> bool {
        false
    }

    /// Whether a call to this file's mirror may wait even if the file has few ranges. With
    /// [`defer_long_work`](crate::Config::defer_long_work), such calls are made under no mutex.
    fn mirror_may_wait(_file: &Self::File) -> bool {
        false
    }

    /// Locks the range against programs outside the server, in place of any lock that the server
    /// had there. Only called if [`Config::mirror_locks`](crate::Config::mirror_locks).
    ///
    /// # Errors
    /// The outside lock that is in the way, or `None` for a lack of resources.
    fn mirror_lock(
        _file: &Self::File,
        _range: Range,
        _kind: LockKind,
    ) -> Result<(), Option<(Range, LockKind)>> {
        Ok(())
    }

    /// Undoes [`mirror_lock`](Self::mirror_lock) for a range that no owner has locked any more.
    fn mirror_unlock(_file: &Self::File, _range: Range) {}

    /// Called after each lock that a client is granted in a file, and after the client's last lock
    /// there has ended. Only called if [`Config::mirror_locks`](crate::Config::mirror_locks).
    fn note_locker(_file: &Self::File, _client: ClientId, _has_locks: bool) {}

    /// Called after a file's last range has been unlocked in its mirror, unless the unlocking was
    /// left to [`update_mirror`](crate::StateManager::update_mirror).
    fn mirror_emptied(_file: &Self::File) {}
}

/// Whether a [`Host::Channel`] carries callbacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChannelHealth {
    /// The client has never offered a callback path.
    Unused,
    /// Callbacks get through, as far as is known.
    Up,
    /// Callbacks fail, and the client should be told.
    Down,
}
