//! A 4.0 request that is sent again runs once.

use std::fs;

use bytes::Bytes;
use nfs4_client::{ConnectOptions, Connection, Result, op};
use nfs4_export::Call;
use nfs4_tests::in_time;
use nfs4_wire::rpc::{AuthSys, Credential};
use nfs4_wire::{
    ClientOwner, CompoundArgs, CreateKind, NetAddr, Op, SetClientIdArgs, Stability, StateId, Status,
};

use crate::in_process::{CallBlocker, InProcessServer};

const XID: u32 = 77;

fn in_root(ops: impl IntoIterator<Item = Op>) -> CompoundArgs {
    let start = [Op::PutRootFh, Op::SaveFh];
    CompoundArgs::new(0, start.into_iter().chain(ops).collect())
}

fn make_directory() -> Op {
    op::create("new", CreateKind::Directory, op::mode(0o755))
}

async fn two_connections(server: &InProcessServer) -> Result<[Connection; 2]> {
    let address = server.client(0).await.connection().server_address();
    Ok([
        Connection::connect(address).await?,
        Connection::connect(address).await?,
    ])
}

#[tokio::test]
async fn a_resent_request_gets_the_first_reply_on_any_connection() -> Result<()> {
    let server = InProcessServer::start(CallBlocker::new());
    fs::write(server.path("a"), "").unwrap();
    let connections = two_connections(&server).await?;
    let set_client_id = SetClientIdArgs {
        client: ClientOwner {
            verifier: Default::default(),
            id: "resender".into(),
        },
        callback_program: 0,
        callback_address: NetAddr::default(),
        callback_ident: 0,
    };
    // All under one xid: their contents tell them apart.
    for request in [
        in_root([make_directory()]),
        in_root([op::rename("a", "b")]),
        in_root([op::lookup("b"), Op::SaveFh, Op::PutRootFh, op::link("c")]),
        in_root([op::remove("b")]),
        in_root([op::remove("c")]),
        in_root([set_client_id.into()]),
    ] {
        let send = |over: usize, stamp| {
            let credential = Credential::Sys(AuthSys {
                stamp,
                ..AuthSys::default()
            });
            connections[over]
                .send_compound(XID, &credential, &request)
                .compound()
        };
        let first = send(0, 1).await?;
        assert_eq!(first.status, Status::OK, "{request:?}");
        assert_eq!(send(0, 1).await?, first);
        assert_eq!(send(1, 2).await?, first);
    }
    assert!(!server.path("c").exists());
    Ok(())
}

#[tokio::test]
async fn a_resent_write_does_not_undo_a_later_one() -> Result<()> {
    let server = InProcessServer::start(CallBlocker::new());
    fs::write(server.path("file"), "").unwrap();
    let [connection, _] = two_connections(&server).await?;
    for (xid, text) in [(1, "old"), (2, "new"), (1, "old")] {
        let write = op::write(
            StateId::ANONYMOUS,
            0,
            Bytes::from(text),
            Stability::Unstable,
        );
        let request = in_root([op::lookup("file"), write]);
        let reply = connection.send_compound(xid, &Credential::sys(0, 0), &request);
        assert_eq!(reply.compound().await?.status, Status::OK);
    }
    assert_eq!(fs::read_to_string(server.path("file")).unwrap(), "new");
    Ok(())
}

#[tokio::test]
async fn a_duplicate_of_a_running_request_waits_for_its_reply() -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    let [lost, second] = two_connections(&server).await?;
    let (root, request) = (Credential::sys(0, 0), in_root([make_directory()]));

    // The directory exists by the time of the sync, so a second run would answer EXIST.
    let blocked = blocker.block_next(|call| matches!(call, Call::Flush { .. }));
    drop(lost.send_compound(XID, &root, &request));
    let guard = blocked.await;
    lost.close().await;
    let resent = tokio::spawn(second.send_compound(XID, &root, &request).compound());
    second.null().await?;
    assert!(!resent.is_finished(), "it was answered before the sync");

    drop(guard);
    let reply = in_time("the duplicate", resent).await.unwrap()?;
    assert_eq!(reply.status, Status::OK);
    Ok(())
}

#[tokio::test]
async fn another_xid_caller_or_machine_makes_a_new_request() -> Result<()> {
    let server = InProcessServer::start(CallBlocker::new());
    fs::write(server.path("a"), "").unwrap();
    let [here, _] = two_connections(&server).await?;
    let options = ConnectOptions {
        source: Some([127, 0, 0, 2].into()),
        ..ConnectOptions::default()
    };
    let elsewhere = Connection::connect_with(here.server_address(), options).await?;
    for (connection, xid, gid, expected) in [
        (&here, XID, 0, Status::OK),
        (&here, XID + 1, 0, Status::NOENT),
        (&here, XID, 1, Status::NOENT),
        (&elsewhere, XID, 0, Status::NOENT),
    ] {
        let request = in_root([op::remove("a")]);
        let reply = connection.send_compound(xid, &Credential::sys(0, gid), &request);
        assert_eq!(reply.compound().await?.status, expected);
    }
    Ok(())
}
