//! A reload that takes access away also frees the files and locks for local programs.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{
    Fixture, LocalProgram, Setup, StatefulClient, descriptors_under, eventually, in_every_minor,
};
use nfs4_wire::LockType::{Read, Write};
use nfs4_wire::Status;

use super::{has_writer, read, write};

in_every_minor!(
    state_goes_with_its_export,
    a_lock_that_a_reload_took_is_not_reclaimed,
    writing_ends_when_an_export_becomes_read_only,
    a_reload_that_takes_nothing_away_revokes_nothing,
);

const EXPORTED: &str = "$ *(rw,insecure,no_root_squash,fsid=0)";

async fn state_goes_with_its_export(minor: u32) -> Result<()> {
    const ADMIN_STATE_REVOKED: u32 = 0x20;
    for narrowed in ["$/dir *(insecure)", "$ 127.0.0.9(rw,insecure,fsid=0)"] {
        let mut fixture = Fixture::with(Setup::default().exports(EXPORTED), minor).await?;
        let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
        let locked = stateful.lock(Write, 0, 1).await?;
        write(&stateful.client, stateful.file(), "x").await?;
        fixture.server.reload(narrowed);
        assert!(LocalProgram::at(&fixture.server.path("file")).lock(0, 1));
        let is_held =
            || !descriptors_under(&fixture.server, &fixture.server.path("file")).is_empty();
        eventually("no descriptor", async || Ok(!is_held())).await?;

        fixture.server.reload(EXPORTED);
        let status = write(&stateful.client, stateful.file(), "y").await.status();
        assert_eq!(status, Status::ADMIN_REVOKED);
        if let Some(session) = stateful.client.session() {
            assert_ne!(session.status_flags() & ADMIN_STATE_REVOKED, 0);
            for stateid in [locked, stateful.file().stateid] {
                stateful
                    .client
                    .run([nfs4_wire::FreeStateIdArgs { stateid }.into()])
                    .await?;
            }
            stateful.client.renew().await?;
            assert_eq!(session.status_flags() & ADMIN_STATE_REVOKED, 0);
        }
    }
    Ok(())
}

async fn a_lock_that_a_reload_took_is_not_reclaimed(minor: u32) -> Result<()> {
    let mut fixture = Fixture::with(Setup::default().exports(EXPORTED), minor).await?;
    let mut loser = StatefulClient::with_open_file(&fixture.server, minor).await?;
    loser.lock(Write, 0, 1).await?;
    fixture.server.reload(&EXPORTED.replace("rw", "ro"));
    fixture.server.reload(EXPORTED);
    let mut holder = StatefulClient::with_open_file(&fixture.server, minor).await?;
    holder.lock(Write, 0, 1).await?;

    fixture.server.kill();
    fixture.server.restart();
    let mut loser = loser.reconnect(&fixture.server).await?;
    assert_eq!(loser.reclaim_open().await.status(), Status::RECLAIM_BAD);
    let mut holder = holder.reconnect(&fixture.server).await?;
    holder.reclaim_open().await?;
    holder.reclaim_lock(0, 1).await.map(drop)
}

async fn writing_ends_when_an_export_becomes_read_only(minor: u32) -> Result<()> {
    let mut fixture = Fixture::with(Setup::default().exports(EXPORTED), minor).await?;
    let mut writer = StatefulClient::with_open_file(&fixture.server, minor).await?;
    let mut reader = StatefulClient::with_open_file(&fixture.server, minor).await?;
    writer.lock(Write, 0, 1).await?;
    reader.lock(Read, 1, 1).await?;
    write(&writer.client, writer.file(), "x").await?;

    fixture.server.reload(&EXPORTED.replace("rw", "ro"));
    assert!(!has_writer(&fixture.server));
    let local = LocalProgram::at(&fixture.server.path("file"));
    assert!(local.lock(0, 1) && !local.lock(1, 1));
    assert_eq!(
        write(&writer.client, writer.file(), "y").await.status(),
        Status::ROFS
    );
    assert_eq!(reader.lock(Write, 2, 1).await.status(), Status::ROFS);
    assert_eq!(read(&writer.client, writer.file()).await?, "x123456789");
    assert!(!has_writer(&fixture.server));
    writer.close().await
}

async fn a_reload_that_takes_nothing_away_revokes_nothing(minor: u32) -> Result<()> {
    let mut fixture = Fixture::with(Setup::default().exports(EXPORTED), minor).await?;
    let mut stateful = StatefulClient::with_open_file(&fixture.server, minor).await?;
    stateful.lock(Write, 0, 1).await?;
    fixture
        .server
        .reload("$ *(ro) 127.0.0.0/8(rw,insecure,no_root_squash,fsid=0)");
    assert!(!LocalProgram::at(&fixture.server.path("file")).lock(0, 1));
    write(&stateful.client, stateful.file(), "x").await?;
    stateful.unlock(0, 1).await.map(drop)
}
