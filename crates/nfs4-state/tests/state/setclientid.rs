//! SETCLIENTID and SETCLIENTID_CONFIRM.

use crate::fixture::*;

#[test]
fn an_unconfirmed_client_cannot_be_used() {
    let server = Server::new();
    let (client, _) = server.propose(named("a", 1), 1, "first");
    assert_eq!(
        server.state.renew(client, server.now()),
        Err(Error::StaleClientId)
    );
    assert_eq!(
        server.begin_open(client, 1).err(),
        Some(Error::StaleClientId)
    );
}

#[test]
fn a_new_proposal_replaces_an_unconfirmed_one() {
    let server = Server::new();
    let first = server.propose(named("a", 1), 1, "first");
    let second = server.propose(named("a", 1), 1, "second");
    assert_ne!(first.0, second.0);
    assert_eq!(server.confirm(first, 1), Err(Error::StaleClientId));
    assert_eq!(server.confirm(second, 1), Ok(()));
}

#[test]
fn confirmation_needs_the_verifier_and_the_principal_and_can_be_retried() {
    let server = Server::new();
    let proposal = server.propose(named("a", 1), 1, "first");
    assert_eq!(
        server.confirm((proposal.0, Verifier([0; 8])), 1),
        Err(Error::StaleClientId)
    );
    assert_eq!(server.confirm(proposal, 2), Err(Error::ClientIdInUse));
    assert_eq!(server.confirm(proposal, 1), Ok(()));
    assert_eq!(server.confirm(proposal, 1), Ok(()));
}

#[test]
fn a_callback_update_takes_effect_when_confirmed_and_keeps_state() {
    let server = Server::new();
    let client = server.v40("a");
    let stateid = server.open_confirmed(client, READ);
    let update = server.propose(named("a", 1), 1, "second");
    assert_eq!(
        (
            update.0,
            server.state.clients().callback(client).map(|it| it.name)
        ),
        (client, Some("first"))
    );
    server.confirm(update, 1).unwrap();
    assert_eq!(
        server.state.clients().callback(client).map(|it| it.name),
        Some("second")
    );
    assert_eq!(server.io40(stateid, Modes::READ), Ok(()));
}

#[test]
fn a_restarted_client_loses_its_state_when_it_confirms() {
    let server = Server::new();
    let stateid = server.open_confirmed(server.v40("a"), READ);
    let restarted = server.propose(named("a", 2), 1, "second");
    assert_eq!(server.io40(stateid, Modes::READ), Ok(()));
    server.confirm(restarted, 1).unwrap();
    assert_eq!(server.io40(stateid, Modes::READ), Err(Error::Expired));
    assert_eq!(
        (
            server.state.clients().counts().clients,
            server.attachments()
        ),
        (1, 0)
    );
}

#[test]
fn a_restart_waits_for_the_old_incarnations_requests() {
    let server = Server::new();
    let running = turn(server.begin_open(server.v40("a"), 1));
    let restarted = server.propose(named("a", 2), 1, "second");
    assert_eq!(server.confirm(restarted, 1), Err(Error::Delay));
    drop(running);
    assert_eq!(server.confirm(restarted, 1), Ok(()));
}

#[test]
fn a_name_with_state_is_refused_to_another_principal() {
    let server = Server::new();
    let client = server.v40("a");
    let early = server.propose(named("a", 1), 2, "second");
    server.open_confirmed(client, READ);
    assert_eq!(server.confirm(early, 2), Err(Error::ClientIdInUse));
    let late = server.state.setclientid(
        named("a", 1),
        &user(2),
        Channel::new("second"),
        server.now(),
    );
    assert!(matches!(late, Err(theirs) if theirs.name == "first"));
}

#[test]
fn a_name_without_state_passes_to_another_principal() {
    let server = Server::new();
    let old = server.v40("a");
    server
        .confirm(server.propose(named("a", 1), 2, "second"), 2)
        .unwrap();
    assert_eq!(server.state.renew(old, server.now()), Err(Error::Expired));
}

#[test]
fn client_ids_do_not_cross_minor_versions() {
    let server = Server::new();
    let (old, new) = (server.v40("a"), server.v41("a"));
    assert_eq!(
        server.state.renew(new.id, server.now()),
        Err(Error::StaleClientId)
    );
    assert_eq!(
        server.create(creation(old, 1), 1),
        Err(Error::StaleClientId)
    );
    assert_eq!(server.state.renew(old, server.now()), Ok(()));
}
