//! An unconfirmed client that is replaced while a request names it.

use crate::server::*;

fn owner(boot: u8) -> ClientOwner<'static> {
    ClientOwner {
        name: b"a",
        verifier: Verifier([boot; 8]),
    }
}

fn exchange(server: &Server, boot: u8) -> ClientId {
    let exchanged = (server.state).exchange_id(owner(boot), &principal(), false, server.now());
    exchanged.unwrap().client
}

/// The first client exists only if it was confirmed in time, and its successor is unconfirmed.
fn assert_one_came_first(server: &Server, confirmed: Result<()>) {
    assert!(matches!(confirmed, Ok(()) | Err(Error::StaleClientId)));
    let counts = server.state.clients().counts();
    let expected = (usize::from(confirmed.is_ok()), 1);
    assert_eq!((counts.clients, counts.unconfirmed_clients), expected);
}

#[test]
fn create_session_against_a_new_exchange_id() {
    explore(|server| {
        let limits = server.state.config().channel_limits;
        let request = CreateSession {
            client: exchange(server, 1),
            sequence: 1,
            fore: limits,
            back: limits,
            connection: ConnectionId(1),
            back_channel: false,
            channel: (),
        };
        let create = || (server.state).create_session(request, &principal(), server.now());
        let (created, _) = server.race(create, || exchange(server, 2));
        assert_one_came_first(server, created.map(drop));
    });
}

#[test]
fn setclientid_confirm_against_a_new_setclientid() {
    explore(|server| {
        let (state, now) = (&server.state, server.now());
        let propose = |boot| {
            state
                .setclientid(owner(boot), &principal(), (), now)
                .unwrap()
        };
        let (id, verifier) = propose(1);
        let confirm = || state.setclientid_confirm(id, verifier, &principal(), now);
        assert_one_came_first(server, server.race(confirm, || propose(2)).0);
    });
}

#[test]
fn destroy_clientid_against_a_new_exchange_id() {
    explore(|server| {
        let id = exchange(server, 1);
        let destroy = || server.wait(server.state.destroy_clientid(id, None));
        let (destroyed, _) = server.race(destroy, || exchange(server, 2));
        assert!(matches!(destroyed, Ok(()) | Err(Error::StaleClientId)));
        assert_eq!(server.state.clients().counts().unconfirmed_clients, 1);
    });
}
