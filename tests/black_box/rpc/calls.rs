//! Records and call headers that break the rules of RPC. The server must not panic at any.

use nfs4_client::{Connection, Error, Result};
use nfs4_tests::rpc::{encoded, null_call};
use nfs4_tests::{Server, in_time};
use nfs4_wire::PROC_COMPOUND;
use nfs4_wire::rpc::{AuthFlavor, AuthStatus, CallHeader, Credential, OpaqueAuth, Rejection};

async fn connected() -> Result<(Server, Connection)> {
    let server = Server::start();
    let connection = Connection::connect(server.address()).await?;
    Ok((server, connection))
}

/// Sends a record with xid 1, and checks that the connection outlives its rejection.
async fn assert_rejected(call: Vec<u8>, expected: Rejection) -> Result<()> {
    let (_server, connection) = connected().await?;
    let reply = connection.expect_reply(1);
    connection.send_record(call);
    let reply = reply.body().await;
    assert!(
        matches!(reply, Err(Error::Rejected(cause)) if cause == expected),
        "{reply:?}"
    );
    connection.null().await
}

#[tokio::test]
async fn another_rpc_version_is_a_mismatch() -> Result<()> {
    let mut call = encoded(&null_call());
    call[11] = 3;
    assert_rejected(call, Rejection::RpcMismatch { low: 2, high: 2 }).await
}

#[tokio::test]
async fn another_program_is_unavailable() -> Result<()> {
    let call = encoded(&CallHeader {
        program: 100_005,
        ..null_call()
    });
    assert_rejected(call, Rejection::ProgramUnavailable).await
}

#[tokio::test]
async fn nfs_version_3_is_a_mismatch() -> Result<()> {
    let call = encoded(&CallHeader {
        version: 3,
        ..null_call()
    });
    assert_rejected(call, Rejection::ProgramMismatch { low: 4, high: 4 }).await
}

#[tokio::test]
async fn another_procedure_is_unavailable() -> Result<()> {
    let call = encoded(&CallHeader {
        procedure: 2,
        ..null_call()
    });
    assert_rejected(call, Rejection::ProcedureUnavailable).await
}

#[tokio::test]
async fn a_compound_without_arguments_is_garbage() -> Result<()> {
    let call = encoded(&CallHeader {
        procedure: PROC_COMPOUND,
        ..null_call()
    });
    assert_rejected(call, Rejection::GarbageArgs).await
}

#[tokio::test]
async fn an_unknown_or_truncated_credential_is_bad() -> Result<()> {
    for flavor in [AuthFlavor::DH, AuthFlavor::SYS] {
        let credential = Credential::Other(OpaqueAuth {
            flavor,
            body: "four".into(),
        });
        let call = encoded(&CallHeader {
            credential,
            ..null_call()
        });
        assert_rejected(call, Rejection::Auth(AuthStatus::BADCRED)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_call_may_come_in_fragments() -> Result<()> {
    let (_server, connection) = connected().await?;
    let call = encoded(&null_call());
    let reply = connection.expect_reply(1);
    for fragment in call.chunks(3) {
        connection.send_raw([&(fragment.len() as u32).to_be_bytes(), fragment].concat());
    }
    connection.send_record("");
    reply.body().await.map(drop)
}

#[tokio::test]
async fn what_cannot_be_answered_ends_that_connection_alone() -> Result<()> {
    let (server, bystander) = connected().await?;
    let (oversized, not_rpc) = (&b"\xff\xff\xff\xff"[..], b"\x80\0\0\x08not rpc!");
    for bytes in [oversized, not_rpc, b"GET / HTTP/1.1\r\n\r\n"] {
        let connection = Connection::connect(server.address()).await?;
        connection.send_raw(bytes);
        in_time("the server to hang up", connection.closed()).await;
    }
    bystander.null().await
}
