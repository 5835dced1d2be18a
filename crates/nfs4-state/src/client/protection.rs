//! `SP4_MACH_CRED`: only the principal that made a client may manage it (RFC 8881 section 2.10.8.3).

use crate::client::Client;
use crate::registry::Name;
use crate::sync::Ordering;
use crate::{ClientId, Error, Host, Principal, Result, SessionId, StateManager};

impl<H: Host> Client<H> {
    pub(crate) fn is_protected(&self) -> bool {
        self.is_protected.load(Ordering::Acquire)
    }

    fn check_principal(&self, principal: Option<&Principal>) -> Result<()> {
        let is_allowed = !self.is_protected() || principal == Some(&self.principal);
        is_allowed.then_some(()).ok_or(Error::WrongCred)
    }
}

impl<H: Host> StateManager<H> {
    /// Ends an EXCHANGE_ID with whether it asks for `SP4_MACH_CRED`, and says whether the client has
    /// that: a confirmed one stays as it is. [`sequence`](Self::sequence) takes a protected client's
    /// requests only over connections that are bound already.
    pub fn protect(&self, client: ClientId, is_wanted: bool) -> bool {
        self.clients.get(&client).is_some_and(|client| {
            if !client.is_confirmed() {
                client.is_protected.store(is_wanted, Ordering::Release);
            }
            client.is_protected()
        })
    }

    /// Comes before [`protect`](Self::protect), and before CREATE_SESSION and DESTROY_CLIENTID.
    /// `principal` is `None` for a request whose integrity is not protected.
    ///
    /// # Errors
    /// [`Error::WrongCred`]. A client that is not known is left for the operation to refuse.
    pub fn check_client_protection(
        &self,
        client: ClientId,
        principal: Option<&Principal>,
    ) -> Result<()> {
        self.clients
            .get(&client)
            .map_or(Ok(()), |client| client.check_principal(principal))
    }

    /// The same, before an EXCHANGE_ID in which `sender` would make a record for `name`.
    ///
    /// # Errors
    /// [`Error::WrongCred`].
    pub fn check_name_protection(
        &self,
        name: &[u8],
        sender: &Principal,
        principal: Option<&Principal>,
    ) -> Result<()> {
        let name = Name {
            sessions: true,
            bytes: name.into(),
        };
        let own = self.with_name(&name, |entry| entry.confirmed());
        let own = own.filter(|client| client.principal == *sender);
        own.map_or(Ok(()), |client| client.check_principal(principal))
    }

    /// The same, before BIND_CONN_TO_SESSION and DESTROY_SESSION.
    ///
    /// # Errors
    /// [`Error::WrongCred`].
    pub fn check_session_protection(
        &self,
        session: SessionId,
        principal: Option<&Principal>,
    ) -> Result<()> {
        self.sessions
            .get(&session)
            .map_or(Ok(()), |session| session.client.check_principal(principal))
    }
}
