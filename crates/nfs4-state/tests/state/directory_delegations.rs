//! Delegations of directories (RFC 8881 section 10.9).

use crate::fixture::*;

const DIRECTORY: FileKey = file(9);

#[test]
fn a_change_recalls_every_delegation_but_that_of_its_own_client() {
    let server = Server::new();
    let [changer, other] = ["changer", "other"].map(|name| server.peer(Minor::V41, name));
    let own = changer.delegate_directory(DIRECTORY).unwrap();
    assert_eq!(changer.change_directory(DIRECTORY), Ok(()));
    let others = other.delegate_directory(DIRECTORY).unwrap();

    assert_eq!(changer.change_directory(DIRECTORY), Err(Error::Delay));
    assert!(matches!(server.events()[..], [Event::Recall(_, it, ..)] if it == others));
    other.give_back(others, DIRECTORY).unwrap();
    assert_eq!(changer.change_directory(DIRECTORY), Ok(()));
    assert!(server.state.delegations().is_outstanding(own));
    assert_eq!(
        other.delegate_directory(DIRECTORY),
        Err(Withheld::Contention)
    );
}

#[test]
fn a_holder_gets_no_second_one_and_keeps_the_first() {
    let server = Server::new();
    let holder = server.peer(Minor::V41, "holder");
    let first = holder.delegate_directory(DIRECTORY).unwrap();
    assert_eq!(
        holder.delegate_directory(DIRECTORY),
        Err(Withheld::Contention)
    );
    let listed = server.state.delegations().list();
    assert!(matches!(&listed[..], [it] if it.stateid() == first && it.is_directory()));
}

#[test]
fn none_is_granted_during_a_change() {
    let server = Server::new();
    let holder = server.peer(Minor::V41, "holder");
    let asker = requester_of(None, server.now());
    let changing = server.state.begin_attribute_change(asker, DIRECTORY, None);
    assert_eq!(
        holder.delegate_directory(DIRECTORY),
        Err(Withheld::Contention)
    );
    drop(changing);
    assert!(holder.delegate_directory(DIRECTORY).is_ok());
}
