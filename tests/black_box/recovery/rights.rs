//! No restart costs a user an open, whatever happens to its file's permissions.

use std::os::unix::fs::chown;

use nfs4_client::{Client, Open, Outcome, Result};
use nfs4_tests::{Server, Setup, StatefulClient, in_every_minor, with_sessions};
use nfs4_wire::{Attributes, FileHandle, Stability, Status};

use super::scene::{mode, start, stop_and_start};

in_every_minor!(
    #[ignore = "needs root"]
    taking_rights_waits_for_a_reclaim,
    #[ignore = "needs root"]
    a_change_waits_for_no_open_of_the_files_owner_after_a_planned_stop,
    #[ignore = "needs root"]
    a_change_before_a_crash_costs_no_open,
    #[ignore = "needs root"]
    a_local_change_costs_no_recorded_open,
);

with_sessions!(
    #[ignore = "needs root"]
    a_recorded_open_gives_nothing_more,
);

const OWNER: u32 = 1001;
const WRITER: u32 = 1002;

/// `WRITER` has `OWNER`'s file open.
async fn shared_file(minor: u32, how: Open) -> Result<(Server, StatefulClient)> {
    let server = start(Setup::privileged());
    chown(server.path("file"), Some(OWNER), Some(OWNER)).unwrap();
    server.chmod("file", 0o666);
    let client = server.client(minor).await.as_user(WRITER, WRITER);
    let mut writer = StatefulClient::new(client).await?;
    writer.open(how).await?;
    Ok((server, writer))
}

/// The client of `before`, back after a restart.
async fn returning(before: &StatefulClient, server: &Server) -> Result<(Client, FileHandle)> {
    let options = before.client.options().clone().reclaiming();
    let client = Client::connect(server.address(), options).await?;
    Ok((client, before.file().handle.clone()))
}

async fn reclaim_and_write(before: &StatefulClient, server: &Server) -> Result<Client> {
    let (client, handle) = returning(before, server).await?;
    let writer = client.as_user(WRITER, WRITER);
    let file = (writer.open_owner("opener").reclaim(&handle, Open::write())).await?;
    (writer.write(&handle, file.stateid, 0, "cached", Stability::FileSync)).await?;
    Ok(client)
}

async fn taking_rights_waits_for_a_reclaim(minor: u32) -> Result<()> {
    let (uid, gid) = (Some("7".into()), Some("7".into()));
    let none = Attributes::default;
    let changes = [
        mode(0o644),
        Attributes {
            owner: uid,
            ..none()
        },
        Attributes {
            owner_group: gid,
            ..none()
        },
        Attributes {
            acl: Some(Vec::new()),
            ..none()
        },
    ];
    for restart in [Server::restart, stop_and_start] {
        let (mut server, writer) = shared_file(minor, Open::write()).await?;
        restart(&mut server);
        let (root, file) = (server.client(minor).await, &writer.file().handle);
        for change in &changes {
            assert_eq!(root.setattr(file, change).await.status(), Status::GRACE);
        }
        let stranger = root.as_user(7, 7).setattr(file, &mode(0o644)).await;
        assert_eq!(stranger.status(), Status::PERM);
        root.as_user(OWNER, OWNER)
            .setattr(file, &mode(0o477))
            .await?;

        reclaim_and_write(&writer, &server)
            .await?
            .reclaim_complete()
            .await?;
        if minor > 0 {
            root.setattr(file, &mode(0o644)).await?;
        }
    }
    Ok(())
}

async fn a_change_waits_for_no_open_of_the_files_owner_after_a_planned_stop(
    minor: u32,
) -> Result<()> {
    let (mut server, writer) = shared_file(minor, Open::write()).await?;
    chown(server.path("file"), Some(WRITER), None).unwrap();
    stop_and_start(&mut server);
    let owner = server.client(minor).await.as_user(WRITER, WRITER);
    owner.setattr(&writer.file().handle, &mode(0)).await?;
    // The crash loses the planned stop's list.
    server.restart();
    reclaim_and_write(&writer, &server).await.map(drop)
}

async fn a_change_before_a_crash_costs_no_open(minor: u32) -> Result<()> {
    let (mut server, writer) = shared_file(minor, Open::write()).await?;
    let owner = server.client(minor).await.as_user(OWNER, OWNER);
    owner.setattr(&writer.file().handle, &mode(0o600)).await?;
    for _ in 0..2 {
        server.restart();
        reclaim_and_write(&writer, &server)
            .await?
            .reclaim_complete()
            .await?;
    }
    Ok(())
}

async fn a_local_change_costs_no_recorded_open(minor: u32) -> Result<()> {
    let (mut server, writer) = shared_file(minor, Open::write()).await?;
    for _ in 0..2 {
        stop_and_start(&mut server);
        server.chmod("file", 0);
        reclaim_and_write(&writer, &server).await?;
    }
    Ok(())
}

async fn a_recorded_open_gives_nothing_more(minor: u32) -> Result<()> {
    let (mut server, writer) = shared_file(minor, Open::write()).await?;
    server.chmod("file", 0o600);
    server.chmod("other", 0o600);
    stop_and_start(&mut server);

    let (client, file) = returning(&writer, &server).await?;
    let other = client.lookup_path("other").await?;
    for (user, file, how) in [
        (WRITER, &file, Open::read_write()),
        (WRITER, &other, Open::write()),
        (7, &file, Open::write()),
    ] {
        let mut opener = client.as_user(user, user).open_owner("opener");
        assert_eq!(opener.reclaim(file, how).await.status(), Status::ACCESS);
    }

    server.setup.options = "ro,insecure".into();
    stop_and_start(&mut server);
    let (client, file) = returning(&writer, &server).await?;
    let mut opener = client.as_user(WRITER, WRITER).open_owner("opener");
    assert_eq!(
        opener.reclaim(&file, Open::write()).await.status(),
        Status::ROFS
    );
    Ok(())
}
