//! While memory is short, the server recalls delegations and lowers the target number of slots.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nfs4_client::{Client, ClientOptions, Open, Reply, Result};
use nfs4_tests::{StatefulClient, eventually, in_every_minor, with_sessions};
use nfs4_wire::callback::CbOp;
use nfs4_wire::{Delegation, SequenceResult};

use crate::in_process::InProcessServer;

in_every_minor!(delegations_are_asked_back_and_none_is_granted);

with_sessions!(the_slot_target_shrinks_and_recovers);

fn start() -> (InProcessServer, Arc<AtomicBool>) {
    let is_short = Arc::new(AtomicBool::new(false));
    let server = InProcessServer::configured(|config| {
        config.instruments.memory_is_short = Some(is_short.clone())
    });
    (server, is_short)
}

async fn delegations_are_asked_back_and_none_is_granted(minor: u32) -> Result<()> {
    let (server, is_short) = start();
    let options = ClientOptions::minor(minor).with_callbacks();
    let mut holder = StatefulClient::new(Client::connect(server.address(), options).await?).await?;
    for name in ["a", "b", "file"] {
        fs::write(server.path(name), "").unwrap();
    }
    holder.obtain_delegation("a", Open::read()).await?;
    holder.obtain_delegation("b", Open::read()).await?;
    is_short.store(true, Relaxed);
    match holder.callback().await.op() {
        Some(CbOp::Recall(_)) if minor == 0 => {}
        Some(CbOp::RecallAny(args)) if minor > 0 => assert_eq!(args.objects_to_keep, 1),
        other => panic!("unexpected {other:?}"),
    }
    holder.open(Open::read()).await?;
    assert_eq!(holder.file().result.delegation, Delegation::None);
    Ok(())
}

async fn the_slot_target_shrinks_and_recovers(minor: u32) -> Result<()> {
    let (server, is_short) = start();
    let client = Client::connect(server.address(), ClientOptions::minor(minor).slots(1024)).await?;
    let target = async || -> Result<u32> {
        let mut slot = client.session().unwrap().take_slot().await?;
        let reply = Reply::check(client.bare_compound([slot.sequence(false).into()]).await?)?;
        slot.advance();
        Ok(reply.get::<SequenceResult>()?.target_highest_slot)
    };
    let usual = target().await?;
    is_short.store(true, Relaxed);
    eventually("a lower target", async || Ok(target().await? < usual)).await?;
    is_short.store(false, Relaxed);
    eventually("the usual target", async || Ok(target().await? == usual)).await
}
