//! A panic in an operation fails only that request.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use nfs4_client::{Open, Outcome, Result};
use nfs4_export::{Call, Hook};
use nfs4_tests::{StatefulClient, in_every_minor, in_time};
use nfs4_wire::flags::share_deny;
use nfs4_wire::{Stability, Status};

use crate::in_process::InProcessServer;

in_every_minor!(a_panic_answers_serverfault_and_leaves_no_lock_held);

/// Panics once in each kind of call.
#[derive(Default)]
struct Panics(AtomicU8);

impl Hook for Panics {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        let kind = match call {
            Call::Open { .. } => 1,
            Call::Write { .. } => 2,
            _ => return Ok(()),
        };
        assert!(self.0.fetch_or(kind, SeqCst) & kind != 0, "injected");
        Ok(())
    }
}

async fn a_panic_answers_serverfault_and_leaves_no_lock_held(minor: u32) -> Result<()> {
    let server = InProcessServer::start(Arc::new(Panics::default()));
    let mut stateful = StatefulClient::new(server.client(minor).await).await?;
    let exclusive = Open::read_write().create(0o644).deny(share_deny::BOTH);
    assert_eq!(
        stateful.open(exclusive.clone()).await.status(),
        Status::SERVERFAULT
    );
    in_time("the next OPEN", stateful.open(exclusive)).await?;

    let (client, file) = (&stateful.client, stateful.file());
    let write = async || {
        client
            .write(&file.handle, file.stateid, 0, "text", Stability::FileSync)
            .await
    };
    assert_eq!(write().await.status(), Status::SERVERFAULT);
    in_time("the next WRITE", write()).await?;
    assert_eq!(
        client.read(&file.handle, file.stateid, 0, 10).await?.data,
        "text"
    );
    stateful.close().await
}
