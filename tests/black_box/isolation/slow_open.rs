//! One OPEN that waits for the disk holds up no other OPEN or CLOSE.

use std::fs;

use nfs4_client::{Open, Result};
use nfs4_export::Call;
use nfs4_tests::{in_every_minor, in_time};

use crate::in_process::{CallBlocker, InProcessServer};

in_every_minor!(
    others_create_while_a_create_is_held,
    others_open_while_a_sync_is_held,
    others_open_the_same_file_while_its_open_is_held,
);

async fn others_create_while_a_create_is_held(minor: u32) -> Result<()> {
    let held = |call: Call<'_>| matches!(call, Call::Create { .. });
    let create = Open::write().create_new(0o644);
    overtake(minor, held, ("new", create.clone()), ["a", "b"], create).await
}

async fn others_open_while_a_sync_is_held(minor: u32) -> Result<()> {
    let held = |call: Call<'_>| matches!(call, Call::Flush { .. });
    let slow = ("new", Open::write().create_new(0o644));
    overtake(minor, held, slow, ["old"; 2], Open::read_write()).await
}

async fn others_open_the_same_file_while_its_open_is_held(minor: u32) -> Result<()> {
    let held = |call: Call<'_>| matches!(call, Call::Open { .. });
    // A plain OPEN of a cached file never waits. One that may create does.
    let slow = ("old", Open::write().create(0o644));
    overtake(minor, held, slow, ["old"; 2], Open::read()).await
}

/// While the slow OPEN is held, an owner of the same client (on the same connection) and then one
/// of another client each open and close a name in the same directory.
async fn overtake(
    minor: u32,
    held: fn(Call<'_>) -> bool,
    (slow_name, slow_how): (&'static str, Open),
    names: [&str; 2],
    how: Open,
) -> Result<()> {
    let blocker = CallBlocker::new();
    let server = InProcessServer::start(blocker.clone());
    fs::write(server.path("old"), "").unwrap();
    let clients = [server.client(minor).await, server.client(minor).await];
    let root = clients[0].root().await?;

    let blocked = blocker.block_next(held);
    let (mut owner, directory) = (clients[0].open_owner("slow"), root.clone());
    let slow = tokio::spawn(async move { owner.open(&directory, slow_name, slow_how).await });
    let guard = blocked.await;

    for (client, name) in clients.iter().zip(names) {
        let mut owner = client.open_owner("quick");
        let file = in_time("OPEN", owner.open(&root, name, how.clone())).await?;
        in_time("CLOSE", owner.close(&file)).await?;
    }
    assert!(!slow.is_finished(), "the held OPEN was answered early");

    drop(guard);
    let file = in_time("the held OPEN", slow).await.unwrap()?;
    assert_eq!(file.handle, clients[0].lookup(&root, slow_name).await?);
    Ok(())
}
