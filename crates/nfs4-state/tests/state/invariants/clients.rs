//! What each client remembers, and how it gets and ends its ID and sessions.

use super::step::{CLIENTS, Management, Manner, OWNERS, Request};
use super::{Args, World};
use crate::fixture::*;

const NAMES: [&str; CLIENTS] = ["a", "b", "c", "d"];

/// A stateid that the client has been given, in this run or before.
#[derive(Clone, Copy)]
pub struct Known {
    pub stateid: StateId,
    pub file: FileKey,
    pub kind: Kind,
    pub owner: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Open,
    Lock,
    Delegation,
}

#[derive(Default)]
pub struct Client {
    pub id: Option<ClientId>,
    pub session: Option<SessionId>,
    /// The last number of each slot. In 4.0, of each open owner and then each lock owner.
    pub sequences: [u32; 2 * OWNERS.len()],
    pub stateids: Vec<Known>,
    boots: u8,
    /// What it would confirm: an ID, with the sequence ID or the verifier for that.
    proposal: Option<(ClientId, u32, Verifier)>,
}

impl Client {
    pub fn disconnect(&mut self) {
        (self.id, self.session) = (None, None);
    }

    pub fn learn(&mut self, new: Known) {
        (self.stateids).retain(|it| it.stateid.other != new.stateid.other);
        self.stateids.push(new);
    }

    /// Mostly one of the latest two of that kind, but now and then any.
    pub fn pick(&self, kind: Kind, args: Args) -> Option<Known> {
        let mut latest = self.stateids.iter().rev().copied();
        match args.pick {
            ..224 => (latest.filter(|it| it.kind == kind).take(args.pick % 2 + 1)).last(),
            _ => latest.nth(args.pick.checked_rem(self.stateids.len())?),
        }
    }
}

/// A client's own principal, or with `is_stranger` another's.
fn principal(is_stranger: bool) -> Principal {
    user(1 + u8::from(is_stranger))
}

fn sender(principal: &Principal, who: usize, has_integrity: bool) -> Credentials<'_> {
    Credentials {
        principal,
        address: Some([127, 0, 0, 1 + u8::from(who == 0)].into()),
        has_integrity,
    }
}

impl World<'_> {
    /// Does all that a client does before its first request, unless it has done so.
    pub(super) fn connect(&mut self, args: Args) -> Result<ClientId> {
        if let Some(id) = self.clients[args.who].id {
            return Ok(id);
        }
        let principal = principal(false);
        let sender = sender(&principal, args.who, true);
        self.introduce(args, sender, false)?;
        let id = self.confirm(args, sender, 0)?;
        if args.has_sessions() && (!self.server.state.in_grace() || args.flag(7)) {
            let plain = Args {
                manner: Manner::Plain,
                ..args
            };
            // An earlier session may have sent it.
            let _ = self.request(Request::Complete, plain);
        }
        Ok(id)
    }

    fn introduce(&mut self, args: Args, sender: Credentials<'_>, update: bool) -> Result<ClientId> {
        let (state, now) = (&self.server.state, self.server.now());
        let client = &mut self.clients[args.who];
        let owner = named(NAMES[args.who], client.boots);
        let proposal = if args.has_sessions() {
            let it = state.exchange_id(owner, sender, update, now)?;
            (it.client, it.sequence, owner.verifier)
        } else {
            let proposed = state.setclientid(owner, sender, Channel::new("callback"), now);
            let (id, verifier) = proposed.or(Err(Error::ClientIdInUse))?;
            (id, 0, verifier)
        };
        Ok(client.proposal.insert(proposal).0)
    }

    fn confirm(&mut self, args: Args, sender: Credentials<'_>, skip: u32) -> Result<ClientId> {
        let (state, now) = (&self.server.state, self.server.now());
        let client = &mut self.clients[args.who];
        let (id, sequence, verifier) = client.proposal.ok_or(Error::StaleClientId)?;
        if args.has_sessions() {
            let created = state.create_session(creation(id, sequence + skip), sender, now)?;
            if client.session.replace(created.session) != Some(created.session) {
                client.sequences = Default::default();
            }
        } else {
            state.setclientid_confirm(id, verifier, sender.principal, now)?;
        }
        Ok(*client.id.insert(id))
    }

    pub(super) fn manage(&mut self, verb: Management, args: Args) {
        let (state, now) = (&self.server.state, self.server.now());
        let principal = principal(args.flag(0) && args.flag(1));
        let sender = sender(&principal, args.who, args.flag(2));
        let machine = sender.has_integrity.then_some(&principal);
        let connection = args.choose([CONNECTION, CONNECTION, ConnectionId(2)]);
        let client = &mut self.clients[args.who];
        match (verb, client.id, client.session) {
            (Management::Introduce, ..) => {
                client.boots = client.boots.wrapping_add(args.flag(3).into());
                if let Ok(id) = self.introduce(args, sender, args.flag(4) && args.flag(5))
                    && args.has_sessions()
                {
                    let is_protected = state.protect(id, args.flag(6));
                    let check = state.check_client_protection(id, None);
                    assert_eq!(check.is_err(), is_protected);
                }
            }
            (Management::Confirm, ..) => _ = self.confirm(args, sender, args.choose([0, 0, 1, 2])),
            (Management::Bind, _, Some(session)) => {
                let _ = state.bind_conn_to_session(session, connection, machine, now);
            }
            (Management::Destroy, Some(id), Some(session)) => {
                if state.destroy_session(session, connection, machine).is_ok() {
                    assert!(state.clients().session_channel(session).is_none());
                }
                if args.flag(3) {
                    let destroyed = self.background.wait(state.destroy_clientid(id, machine));
                    assert!(destroyed != Ok(Ok(())) || !state.clients().is_alive(id, now));
                }
            }
            (Management::CloseConnection, ..) => state.connection_closed(connection),
            (Management::BreakCallbacks, Some(id), _) => {
                let health = args.choose([ChannelHealth::Down, ChannelHealth::Up]);
                state.clients().callback(id).inspect(|it| it.set(health));
            }
            _ => {}
        }
    }

    pub(super) fn name_of(who: usize) -> &'static [u8] {
        NAMES[who].as_bytes()
    }
}
