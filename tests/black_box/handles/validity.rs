//! Handles survive crashes and renames, and cannot be altered, under a server with the test's
//! rights and under an ordinary user's.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, in_every_minor};
use nfs4_wire::{FileHandle, Status, attr};

in_every_minor!(
    handles_and_ids_survive_a_crash,
    a_handle_survives_a_local_rename_of_its_parent,
    a_removed_file_s_handle_is_stale_though_its_name_returns,
    a_handle_with_any_byte_changed_or_missing_is_refused,
    a_new_state_directory_makes_old_handles_stale,
    an_ordinary_user_s_server_acts_as_that_user_and_says_so,
    #[ignore = "needs root"]
    handles_are_the_same_with_and_without_privileges,
);

async fn both_servers(minor: u32) -> Result<[Fixture; 2]> {
    Ok([
        Fixture::new(minor).await?,
        Fixture::with(Setup::unprivileged(), minor).await?,
    ])
}

/// A client that has cleanly left starts no grace period.
async fn restart(fixture: &mut Fixture) -> Result<()> {
    fixture.client.destroy().await?;
    fixture.server.restart();
    fixture.client = fixture.server.client(fixture.client.minor()).await;
    Ok(())
}

async fn handles_and_ids_survive_a_crash(minor: u32) -> Result<()> {
    for mut fixture in both_servers(minor).await? {
        let inner = fixture.client.mkdir(&fixture.dir, "inner", 0o755).await?;
        let wanted = [attr::FILEHANDLE, attr::FSID, attr::FILEID, attr::CHANGE];
        let mut before = Vec::new();
        for file in [
            &inner,
            &fixture.file,
            &fixture.link,
            &fixture.fifo,
            &fixture.root,
        ] {
            before.push((file.clone(), fixture.client.getattr(file, &wanted).await?));
        }
        restart(&mut fixture).await?;
        for (file, attributes) in before {
            let mut after = fixture.client.getattr(&file, &wanted).await?;
            // Where ctime only ticks, a restart may move it forward.
            assert!(after.change >= attributes.change);
            after.change = attributes.change;
            assert_eq!(after, attributes);
        }
    }
    Ok(())
}

async fn a_handle_survives_a_local_rename_of_its_parent(minor: u32) -> Result<()> {
    for mut fixture in both_servers(minor).await? {
        let inner = fixture.client.mkdir(&fixture.dir, "inner", 0o755).await?;
        fs::rename(fixture.server.path("dir"), fixture.server.path("moved")).unwrap();
        fixture.client.mkdir(&inner, "before", 0o755).await?;
        restart(&mut fixture).await?;
        fixture.client.mkdir(&inner, "after", 0o755).await?;
        assert!(fixture.exists("moved/inner/before") && fixture.exists("moved/inner/after"));
    }
    Ok(())
}

async fn a_removed_file_s_handle_is_stale_though_its_name_returns(minor: u32) -> Result<()> {
    for fixture in both_servers(minor).await? {
        fixture.client.remove(&fixture.root, "file").await?;
        assert_ne!(
            fixture
                .client
                .create_file(&fixture.root, "file", 0o644)
                .await?,
            fixture.file
        );
        assert_eq!(
            fixture
                .client
                .getattr(&fixture.file, &[attr::SIZE])
                .await
                .status(),
            Status::STALE
        );
    }
    Ok(())
}

async fn a_handle_with_any_byte_changed_or_missing_is_refused(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for at in 0..fixture.file.len() {
        let mut changed = fixture.file.to_vec();
        changed[at] ^= 1;
        for bytes in [&changed, &fixture.file[..at]] {
            let status = fixture
                .client
                .getattr(&FileHandle::copy_from_slice(bytes), &[attr::SIZE])
                .await
                .status();
            assert!(
                [Status::BADHANDLE, Status::STALE].contains(&status),
                "{status} at byte {at}"
            );
        }
    }
    Ok(())
}

async fn a_new_state_directory_makes_old_handles_stale(minor: u32) -> Result<()> {
    let mut fixture = Fixture::new(minor).await?;
    fixture.server.setup.state_dir.set_extension("new");
    restart(&mut fixture).await?;
    assert_eq!(
        fixture
            .client
            .getattr(&fixture.file, &[attr::SIZE])
            .await
            .status(),
        Status::STALE
    );
    Ok(())
}

async fn an_ordinary_user_s_server_acts_as_that_user_and_says_so(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::unprivileged(), minor).await?;
    for uid in [0, 1234] {
        let name = uid.to_string();
        fixture
            .client
            .as_user(uid, uid)
            .create_file(&fixture.root, &name, 0o644)
            .await?;
        assert_eq!(fixture.metadata(&name).uid(), fixture.metadata("").uid());
    }
    fixture.server.chmod("file", 0o444);
    assert_eq!(
        fixture.open("a", "file", Open::write()).await.status(),
        Status::ACCESS
    );
    fixture
        .server
        .wait_for_log("a client's own ids must allow its requests too");
    Ok(())
}

async fn handles_are_the_same_with_and_without_privileges(minor: u32) -> Result<()> {
    let mut fixture = Fixture::with(Setup::unprivileged(), minor).await?;
    fixture.server.setup.user = None;
    restart(&mut fixture).await?;
    assert_eq!(
        fixture.client.lookup(&fixture.root, "file").await?,
        fixture.file
    );
    Ok(())
}

#[tokio::test]
async fn a_file_that_has_left_one_export_is_not_stale_in_another() -> Result<()> {
    let mut server = Setup::unprivileged().exports("").start();
    server.make_directories("inner");
    server.write_file("inner/file", "");
    server.reload("$ *(insecure,fsid=0)\n$/inner 127.0.0.2(insecure)");
    let through_outer = server.client_at(1).await.lookup_path("inner/file").await?;
    let through_inner = server.client_at(2).await.lookup_path("inner/file").await?;
    fs::rename(server.path("inner/file"), server.path("file")).unwrap();
    server.restart();
    let client = server.client_at(2).await;
    assert_eq!(
        client.getattr(&through_inner, &[attr::TYPE]).await.status(),
        Status::STALE
    );
    client
        .getattr(&through_outer, &[attr::TYPE])
        .await
        .map(drop)
}
