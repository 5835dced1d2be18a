//! The ways to reach one client: its 4.0 callback, or its sessions.

use crate::sync::{Mutex, Rank};
use crate::types::{Error, Host, Result, SessionCreated, SessionId, Verifier};

pub(crate) struct ClientChannels<H: Host>(Mutex<Channels<H>>);

#[derive_where::derive_where(Default)]
struct Channels<H: Host> {
    /// 4.0: the callback in force.
    callback: Option<Callback<H>>,
    /// 4.0: the callback that awaits SETCLIENTID_CONFIRM.
    proposed: Option<Callback<H>>,
    sessions: Vec<SessionId>,
    /// The one-slot reply cache of CREATE_SESSION.
    last_created: Option<SessionCreated>,
}

struct Callback<H: Host> {
    confirm: Verifier,
    channel: H::Channel,
}

impl<H: Host> Channels<H> {
    fn next_sequence(&self) -> u32 {
        (self.last_created).map_or(1, |last| last.sequence.wrapping_add(1))
    }
}

impl<H: Host> ClientChannels<H> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Rank::ClientChannels, Channels::default()))
    }

    /// The 4.0 callback, or the channel of each session.
    pub(crate) fn all(
        &self,
        channel_of: impl Fn(SessionId) -> Option<H::Channel>,
    ) -> smallvec::SmallVec<[H::Channel; 2]> {
        let channels = self.0.lock();
        let callback = channels.callback.iter().map(|it| it.channel.clone());
        let sessions = channels.sessions.iter().copied().filter_map(channel_of);
        callback.chain(sessions).collect()
    }

    /// For SETCLIENTID: gives the callback in force if `is_in_use`, or else drops any proposed one.
    pub(crate) fn defend_or_withdraw(&self, is_in_use: bool) -> Option<H::Channel> {
        let mut channels = self.0.lock();
        if is_in_use && let Some(callback) = &channels.callback {
            return Some(callback.channel.clone());
        }
        channels.proposed = None;
        None
    }

    pub(crate) fn propose_callback(&self, confirm: Verifier, channel: H::Channel) {
        self.0.lock().proposed = Some(Callback { confirm, channel });
    }

    /// Whether `confirm` is that of the proposed callback. `false` means a retry.
    pub(crate) fn is_proposed(&self, confirm: Verifier) -> Result<bool> {
        let channels = self.0.lock();
        let matches =
            |it: &Option<Callback<H>>| it.as_ref().is_some_and(|it| it.confirm == confirm);
        match matches(&channels.proposed) {
            false if !matches(&channels.callback) => Err(Error::StaleClientId),
            is_proposed => Ok(is_proposed),
        }
    }

    pub(crate) fn confirm_callback(&self) {
        let mut channels = self.0.lock();
        channels.callback = channels.proposed.take();
    }

    /// The sequence ID of the next CREATE_SESSION.
    pub(crate) fn next_sequence(&self) -> u32 {
        self.0.lock().next_sequence()
    }

    /// Gives the cached result if a CREATE_SESSION is a retry. For a new one, `check_limit` gets the
    /// number of sessions.
    pub(crate) fn check_sequence(
        &self,
        sequence: u32,
        check_limit: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Option<SessionCreated>> {
        let channels = self.0.lock();
        match channels.last_created {
            Some(last) if last.sequence == sequence => Ok(Some(last)),
            _ if sequence != channels.next_sequence() => Err(Error::SeqMisordered),
            _ => check_limit(channels.sessions.len()).map(|()| None),
        }
    }

    pub(crate) fn add_session(&self, created: SessionCreated) {
        let mut channels = self.0.lock();
        channels.sessions.push(created.session);
        channels.last_created = Some(created);
    }

    /// Removes a session, and runs `unlink` under the same hold of the mutex.
    pub(crate) fn remove_session<T>(&self, session: SessionId, unlink: impl FnOnce() -> T) -> T {
        let mut channels = self.0.lock();
        channels.sessions.retain(|&id| id != session);
        unlink()
    }

    pub(crate) fn take_sessions(&self) -> Vec<SessionId> {
        std::mem::take(&mut self.0.lock().sessions)
    }

    pub(crate) fn session_count(&self) -> usize {
        self.0.lock().sessions.len()
    }

    pub(super) fn has_sessions_or(&self, otherwise: impl FnOnce() -> bool) -> bool {
        let channels = self.0.lock();
        !channels.sessions.is_empty() || otherwise()
    }
}
