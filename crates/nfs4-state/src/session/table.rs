//! Finding a way to call a client back.

use smallvec::SmallVec;

use crate::client::Client;
use crate::{ChannelHealth, ClientId, Host, SessionId, StateManager};

impl<H: Host> StateManager<H> {
    /// A confirmed client's 4.0 callback or the channel of one of its sessions: one that is up, if
    /// there is one.
    pub fn callback(&self, client: ClientId) -> Option<H::Channel> {
        let client = self.clients.get(&client)?;
        let channels = self.channels(&client).into_iter();
        channels.max_by_key(|channel| H::health(channel) == ChannelHealth::Up)
    }

    /// The channel that a session was created with.
    pub fn session_channel(&self, session: SessionId) -> Option<H::Channel> {
        Some(self.sessions.get(&session)?.channel.clone())
    }

    pub(crate) fn working_channel(&self, client: &Client<H>) -> Option<H::Channel> {
        let mut channels = self.channels(client).into_iter();
        channels.find(|channel| H::health(channel) == ChannelHealth::Up)
    }

    pub(crate) fn channels(&self, client: &Client<H>) -> SmallVec<[H::Channel; 2]> {
        let record = client.record.lock();
        let own = record
            .callback
            .iter()
            .map(|callback| callback.channel.clone());
        own.chain(
            record
                .sessions
                .iter()
                .filter_map(|&id| self.session_channel(id)),
        )
        .collect()
    }
}
