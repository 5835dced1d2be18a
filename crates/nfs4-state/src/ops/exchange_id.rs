//! EXCHANGE_ID, by which a 4.1 client introduces itself (RFC 8881 section 18.35).

use super::*;

/// The result of EXCHANGE_ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exchanged {
    /// `eir_clientid`.
    pub client: ClientId,
    /// `eir_sequenceid`, which the next CREATE_SESSION must carry.
    pub sequence: u32,
    /// `EXCHGID4_FLAG_CONFIRMED_R`.
    pub confirmed: bool,
}

impl<H: Host> StateManager<H> {
    /// EXCHANGE_ID. `update` is `EXCHGID4_FLAG_UPD_CONFIRMED_REC_A`; other flags are the server's.
    ///
    /// # Errors
    /// [`Error::ClientIdInUse`], or [`Error::Perm`] for a [protected](Self::protect) client without
    /// integrity; for an update also [`Error::NoEnt`], [`Error::Perm`] or [`Error::NotSame`].
    pub fn exchange_id<'a>(
        &self,
        owner: ClientOwner<'_>,
        sender: impl Into<Credentials<'a>>,
        update: bool,
        now: Time,
    ) -> Result<Exchanged> {
        let (sender, name) = (sender.into(), ClientName::new(true, owner.name.into()));
        let result = |client: &Client<H>| Exchanged {
            client: client.id,
            sequence: client.channels.next_sequence(),
            confirmed: client.is_confirmed(),
        };
        // The cases are those of RFC 8881 section 18.35.4.
        self.with_name(&name, |entry| {
            match entry.confirmed() {
                None if update => return Err(Error::NoEnt), // 7
                None => {}                                  // 1 and 4
                Some(old) if old.principal != *sender.principal => {
                    if update {
                        return Err(Error::Perm); // 9
                    }
                    if !entry.retire_if(&old, || !old.defends_name(now)) {
                        return Err(Error::ClientIdInUse); // 3
                    }
                }
                Some(old) if old.is_protected() && !sender.has_integrity => {
                    return Err(Error::Perm);
                }
                Some(old) if old.verifier == owner.verifier => return Ok(result(&old)), // 2 and 6
                Some(_) if update => return Err(Error::NotSame),                        // 8
                Some(_) => {}                                                           // 5
            }
            // Only the machine credential may confirm the successor of a protected client.
            let is_protected = entry.confirmed().is_some_and(|old| old.is_protected());
            let new = entry.add_unconfirmed(owner.verifier, sender, now);
            new.set_protected(is_protected);
            Ok(result(&new))
        })
    }

    /// Ends an EXCHANGE_ID with whether it asks for `SP4_MACH_CRED`, and says whether the client has
    /// that protection: a confirmed client stays as it is. Only the client's own principal may then
    /// manage it, with integrity, and SEQUENCE binds no further connection.
    pub fn protect(&self, client: ClientId, is_wanted: bool) -> bool {
        self.clients.get(client).is_some_and(|client| {
            if !client.is_confirmed() {
                client.set_protected(is_wanted);
            }
            client.is_protected()
        })
    }
}
