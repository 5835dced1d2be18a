//! Making, joining and ending sessions (RFC 8881 sections 18.34, 18.36 and 18.37).

use crate::session::Session;
use crate::sync::Arc;
use crate::{
    ChannelAttrs, ClientId, ConnectionId, Error, Host, Principal, Result, SessionId, StateManager,
    Time,
};

/// The arguments of CREATE_SESSION.
#[derive(Clone, Debug)]
pub struct CreateSession<C> {
    /// `csa_clientid`.
    pub client: ClientId,
    /// `csa_sequence`.
    pub sequence: u32,
    /// `csa_fore_chan_attrs`.
    pub fore: ChannelAttrs,
    /// `csa_back_chan_attrs`.
    pub back: ChannelAttrs,
    /// The connection that carried the request.
    pub connection: ConnectionId,
    /// Whether `CREATE_SESSION4_FLAG_CONN_BACK_CHAN` is granted.
    pub back_channel: bool,
    /// The session's way to call back. Which connections carry it is the server's business.
    pub channel: C,
}

/// The result of CREATE_SESSION.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionCreated {
    /// `csr_sessionid`.
    pub session: SessionId,
    /// `csr_sequence`.
    pub sequence: u32,
    /// `csr_fore_chan_attrs`.
    pub fore: ChannelAttrs,
    /// `csr_back_chan_attrs`.
    pub back: ChannelAttrs,
    /// `CREATE_SESSION4_FLAG_CONN_BACK_CHAN`.
    pub back_channel: bool,
}

impl<H: Host> StateManager<H> {
    /// CREATE_SESSION. The first confirms the client, and ends its earlier incarnation. A retry
    /// gets the same result; a failure does not use up the sequence ID.
    ///
    /// # Errors
    /// [`Error::TooSmall`], [`Error::StaleClientId`], [`Error::ClientIdInUse`],
    /// [`Error::SeqMisordered`], [`Error::Resource`], or [`Error::Delay`] while the earlier
    /// incarnation has a request in flight.
    pub fn create_session(
        &self,
        request: CreateSession<H::Channel>,
        principal: &Principal,
        now: Time,
    ) -> Result<SessionCreated> {
        let fore = request.fore.grant(&self.config.channel_limits)?;
        let back = request.back.check_usable()?;
        let client = self.client(request.client, true)?;
        self.with_name(&client.name, |entry| {
            if client.is_retired() {
                return Err(Error::StaleClientId);
            }
            if !client.is_confirmed() && client.principal != *principal {
                return Err(Error::ClientIdInUse);
            }
            let record = client.record.lock();
            if request.sequence != record.next_sequence() {
                let retried = record
                    .last_created
                    .filter(|last| last.sequence == request.sequence);
                return retried.ok_or(Error::SeqMisordered);
            }
            self.check_limit(record.sessions.len(), self.config.limits.sessions)?;
            drop(record);
            if !client.is_confirmed() {
                entry.confirm(&client, now)?;
            }
            client.renew(now);
            let session = loop {
                let session = Arc::new(Session::new(
                    self.issuer.session_id(client.id),
                    client.clone(),
                    fore,
                    request.channel.clone(),
                ));
                if self.sessions.try_insert(session.id, &session).is_ok() {
                    break session;
                }
            };
            let created = SessionCreated {
                session: session.id,
                sequence: request.sequence,
                fore,
                back,
                back_channel: request.back_channel,
            };
            session.bind(request.connection);
            let mut record = client.record.lock();
            record.sessions.push(session.id);
            record.last_created = Some(created);
            Ok(created)
        })
    }

    /// BIND_CONN_TO_SESSION. Gives the session's channel, for the server to add the connection to
    /// or take it from.
    ///
    /// # Errors
    /// [`Error::BadSession`].
    pub fn bind_conn_to_session(
        &self,
        session: SessionId,
        connection: ConnectionId,
        now: Time,
    ) -> Result<H::Channel> {
        let session = self.sessions.get(&session).ok_or(Error::BadSession)?;
        if !session.client.try_renew(now) {
            return Err(Error::BadSession);
        }
        session.bind(connection);
        Ok(session.channel.clone())
    }

    /// DESTROY_SESSION. Requests that hold a slot run to their end, and the client keeps its state.
    ///
    /// # Errors
    /// [`Error::BadSession`] or [`Error::ConnNotBoundToSession`].
    pub fn destroy_session(&self, session: SessionId, connection: ConnectionId) -> Result<()> {
        let session = self.sessions.get(&session).ok_or(Error::BadSession)?;
        if !session.is_bound(connection) {
            return Err(Error::ConnNotBoundToSession);
        }
        let mut record = session.client.record.lock();
        record.sessions.retain(|&id| id != session.id);
        if self.sessions.remove(&session.id, &session) {
            Ok(())
        } else {
            Err(Error::BadSession)
        }
    }

    /// Reports a closed connection. The next [`tick`](Self::tick) unbinds it from its sessions.
    pub fn connection_closed(&self, connection: ConnectionId) {
        self.closed_connections.lock().push(connection);
    }
}
