//! Local changes that come between two operations of one COMPOUND.

use std::fs;

use nfs4_client::Result;
use nfs4_client::op::{getattr, put_fh, read};
use nfs4_export::Call;
use nfs4_wire::{AccessArgs, StateId, attr};

use crate::in_process::{CallBlocker, InProcessServer};

#[tokio::test]
async fn attributes_are_no_older_than_the_data_before_them() -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    fs::write(server.path("file"), "old").unwrap();
    let client = server.client(2).await;
    let file = client.lookup(&client.root().await?, "file").await?;

    let blocked = blocker.block_next(|call| matches!(call, Call::Open { .. }));
    let ops = [
        put_fh(&file),
        AccessArgs { access: 1 }.into(),
        read(StateId::ANONYMOUS, 0, 100),
        getattr(&[attr::SIZE]),
    ];
    let request = tokio::spawn(async move { client.run(&ops).await });
    let guard = blocked.await;
    fs::write(server.path("file"), "longer").unwrap();
    drop(guard);
    assert_eq!(request.await.unwrap()?.attributes()?.size, Some(6));
    Ok(())
}
