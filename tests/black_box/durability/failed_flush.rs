//! A flush that fails is reported, and changes the write verifier.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use nfs4_client::{Outcome, Result};
use nfs4_export::{Call, Hook};
use nfs4_tests::{in_every_minor, in_time};
use nfs4_wire::{Stability, StateId, Status};

use crate::in_process::InProcessServer;

in_every_minor!(a_failed_flush_is_reported_and_changes_the_verifier);

#[derive(Default)]
struct FailNextFlush(AtomicBool);

impl Hook for FailNextFlush {
    fn before(&self, call: Call<'_>) -> io::Result<()> {
        if matches!(call, Call::Flush { .. }) && self.0.swap(false, SeqCst) {
            return Err(nix::errno::Errno::EIO.into());
        }
        Ok(())
    }
}

async fn a_failed_flush_is_reported_and_changes_the_verifier(minor: u32) -> Result<()> {
    let fault = Arc::new(FailNextFlush::default());
    let server = InProcessServer::start(fault.clone());
    fs::write(server.path("file"), "oldold").unwrap();
    let client = server.client(minor).await;
    let file = client.lookup_path("file").await?;
    let write = |text: &'static str, stable| {
        in_time(
            "WRITE",
            client.write(&file, StateId::ANONYMOUS, 0, text, stable),
        )
    };
    let commit = || in_time("COMMIT", client.commit(&file));

    let lost = write("one", Stability::Unstable).await?;
    fault.0.store(true, SeqCst);
    assert_eq!(commit().await.status(), Status::IO);
    let after_commit = commit().await?;
    assert_ne!(after_commit, lost.verifier);

    fault.0.store(true, SeqCst);
    assert_eq!(write("two", Stability::FileSync).await.status(), Status::IO);
    let resent = write("two", Stability::Unstable).await?;
    assert!(![lost.verifier, after_commit].contains(&resent.verifier));
    assert_eq!(commit().await?, resent.verifier);
    Ok(())
}
