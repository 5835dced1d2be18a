//! CREATE_SESSION (RFC 8881 section 18.36).

use super::*;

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
    /// The session's back channel. The server keeps track of the connections that carry it.
    pub channel: C,
}

impl<H: Host> StateManager<H> {
    /// CREATE_SESSION. The first confirms the client, and ends its earlier incarnation. A retry
    /// gets the same result; a failure does not use up the sequence ID.
    ///
    /// # Errors
    /// [`Error::TooSmall`], [`Error::StaleClientId`], [`Error::ClientIdInUse`], [`Error::WrongCred`],
    /// [`Error::SeqMisordered`], [`Error::Resource`], or [`Error::Delay`] while the earlier
    /// incarnation has a request in flight.
    pub fn create_session<'a>(
        &self,
        request: CreateSession<H::Channel>,
        sender: impl Into<Credentials<'a>>,
        now: Time,
    ) -> Result<SessionCreated> {
        let (sender, client) = (sender.into(), self.clients.get_v41(request.client));
        (client.iter()).try_for_each(|it| it.check_machine_credential(sender.machine()))?;
        let fore = request.fore.grant(&self.config.channel_limits)?;
        let back = request.back.check_usable()?;
        let client = client?;
        self.with_name(&client.name, |entry| {
            if client.lease.is_retired() {
                return Err(Error::StaleClientId);
            }
            if !client.is_confirmed() && client.principal != *sender.principal {
                return Err(Error::ClientIdInUse);
            }
            let check_limit = |held| self.pressure.check_limit(held, self.config.limits.sessions);
            if let Some(cached) = (client.channels).check_sequence(request.sequence, check_limit)? {
                return Ok(cached);
            }
            entry.confirm(&client, now)?;
            client.lease.renew(now);
            let session = loop {
                let id = self.clients.new_session_id(client.id);
                if let Some(it) = self.sessions.try_add(id, &client, fore, &request.channel) {
                    break it;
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
            client.channels.add_session(created);
            Ok(created)
        })
    }

    /// The first check of CREATE_SESSION, for a server that has refusals of its own to put after it.
    /// `machine` is the sender, if the request [has integrity](Credentials).
    ///
    /// # Errors
    /// [`Error::WrongCred`]. A client that is not known is no error.
    pub fn check_client_protection(&self, id: ClientId, machine: Option<&Principal>) -> Result<()> {
        (self.clients.get(id)).map_or(Ok(()), |it| it.check_machine_credential(machine))
    }
}
