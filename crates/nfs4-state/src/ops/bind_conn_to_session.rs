//! BIND_CONN_TO_SESSION (RFC 8881 section 18.34).

use super::*;

impl<H: Host> StateManager<H> {
    /// BIND_CONN_TO_SESSION. Gives the session's channel, for the server to add the connection to
    /// or take it from. `machine` is the sender, if the request [has integrity](crate::Credentials).
    ///
    /// # Errors
    /// [`Error::BadSession`] or [`Error::WrongCred`].
    pub fn bind_conn_to_session(
        &self,
        session: SessionId,
        connection: ConnectionId,
        machine: Option<&Principal>,
        now: Time,
    ) -> Result<H::Channel> {
        let session = self.sessions.get(session)?;
        session.client.check_machine_credential(machine)?;
        if !session.client.lease.try_renew(now) {
            return Err(Error::BadSession);
        }
        session.bind(connection);
        Ok(session.channel.clone())
    }
}
