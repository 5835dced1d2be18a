//! DESTROY_SESSION (RFC 8881 section 18.37).

use super::*;

impl<H: Host> StateManager<H> {
    /// DESTROY_SESSION. Requests that hold a slot run to their end, and the client keeps its state.
    /// `machine` is the sender, if the request [has integrity](crate::Credentials).
    ///
    /// # Errors
    /// [`Error::BadSession`], [`Error::WrongCred`] or [`Error::ConnNotBoundToSession`].
    pub fn destroy_session(
        &self,
        session: SessionId,
        connection: ConnectionId,
        machine: Option<&Principal>,
    ) -> Result<()> {
        let session = self.sessions.get(session)?;
        session.client.check_machine_credential(machine)?;
        if !session.is_bound(connection) {
            return Err(Error::ConnNotBoundToSession);
        }
        self.sessions.remove(&session)
    }
}
