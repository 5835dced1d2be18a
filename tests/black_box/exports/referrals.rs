//! `refer=`: the locations that a client is given, and the files that a referral hides.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use nfs4_client::{Client, ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{
    Disk, FileSystem, Mount, Server, Setup, StatefulClient, in_every_minor, names, parent, serve,
    walk, with_sessions,
};
use nfs4_wire::flags::exchange_id::SUPP_MOVED_REFER;
use nfs4_wire::{
    AccessArgs, Attributes, Bitmap, CreateKind, FileHandle, FsLocation, FsLocations, NVerifyArgs,
    Op, OpenClaim, ReadDirArgs, ReclaimCompleteArgs, RenewArgs, SecInfoArgs, Stability, StateId,
    Status, TestStateIdArgs, VerifyArgs, attr,
};

in_every_minor!(
    a_referral_tells_where_to_go_and_little_else,
    a_referral_may_stand_under_the_pseudo_root,
    fs_root_is_relative_to_fsid_0,
    a_referral_above_the_client_s_root_hides_nothing,
    an_operation_on_a_referral_is_moved,
    a_request_goes_on_past_a_referral,
    verify_compares_only_what_a_referral_has,
    readdir_reports_a_referral_as_it_was_asked_to,
    a_present_file_system_has_no_other_location,
    a_referral_is_for_the_clients_of_its_rule,
    a_new_referral_hides_files_from_old_handles,
    a_new_referral_takes_over_the_handle_of_its_empty_directory,
    an_export_that_becomes_a_referral_hides_the_exports_in_it,
    a_file_with_a_name_outside_a_referral_stays_usable,
);

with_sessions!(exchange_id_announces_referrals);

const OUTER: &str = "$/outer *(rw,insecure,no_root_squash)";
const AWAY: &str = "$/outer/away *(insecure,refer=/there/it@one.example+[fd00::1]:/@192.0.2.1)";

fn pathname(path: impl AsRef<Path>) -> Vec<Bytes> {
    let names = path.as_ref().to_str().unwrap().split('/');
    names
        .filter(|name| !name.is_empty())
        .map(|name| name.to_owned().into())
        .collect()
}

/// The `fs_locations` of `AWAY`, for a client that sees it at `root`.
fn away_from(root: impl AsRef<Path>) -> Option<FsLocations> {
    let location = |path, servers: &[&'static str]| FsLocation {
        servers: servers.iter().map(|&it| it.into()).collect(),
        root: pathname(path),
    };
    Some(FsLocations {
        root: pathname(root),
        locations: vec![
            location("/there/it", &["one.example", "fd00::1"]),
            location("/", &["192.0.2.1"]),
        ],
    })
}

fn real_path(server: &Server, name: &str) -> PathBuf {
    server.path(name).canonicalize().unwrap()
}

/// Serves `OUTER` and `AWAY`, and gives a client and the handle of the first.
async fn referring(minor: u32) -> Result<(Server, Client, FileHandle)> {
    let directories = ["outer/away/hidden", "outer/here"];
    let server = serve(&directories, &format!("{OUTER}\n{AWAY}"));
    let client = server.client(minor).await;
    let outer = walk(&server, &client, "outer").await?;
    Ok((server, client, outer))
}

async fn getattr_of(
    client: &Client,
    (directory, name): (&FileHandle, &str),
    wanted: &[u32],
) -> Result<Attributes> {
    let ops = [op::put_fh(directory), op::lookup(name), op::getattr(wanted)];
    client.run(ops).await?.attributes()
}

async fn a_referral_tells_where_to_go_and_little_else(minor: u32) -> Result<()> {
    let (server, client, outer) = referring(minor).await?;
    let available = [attr::FSID, attr::FS_LOCATIONS, attr::MOUNTED_ON_FILEID];
    let wanted = [
        &available[..],
        &[attr::TYPE, attr::FILEID, attr::FILEHANDLE],
    ]
    .concat();
    let found = getattr_of(&client, (&outer, "away"), &wanted).await?;
    assert_eq!(found.bitmap(), Bitmap::of(&available));
    let path = real_path(&server, "outer/away");
    assert_eq!(found.fs_locations, away_from(&path));
    assert_eq!(
        found.mounted_on_fileid,
        Some(path.metadata().unwrap().ino())
    );
    assert_ne!(
        found.fsid,
        client.getattr(&outer, &[attr::FSID]).await?.fsid
    );

    let status = getattr_of(&client, (&outer, "away"), &[attr::FSID, attr::FS_STATUS]).await;
    let expected = if minor == 0 {
        Status::MOVED
    } else {
        Status::OK
    };
    assert_eq!(status.status(), expected);
    Ok(())
}

async fn a_referral_may_stand_under_the_pseudo_root(minor: u32) -> Result<()> {
    let table = format!("{AWAY}\n$/outer/second *(insecure,refer=/@other)");
    let server = serve(&["outer/away", "outer/second"], &table);
    let client = server.client(minor).await;
    let pseudo = walk(&server, &client, "outer").await?;
    assert_eq!(client.lookup(&pseudo, "away").await.status(), Status::MOVED);
    let wanted = [attr::FSID, attr::FS_LOCATIONS, attr::MOUNTED_ON_FILEID];
    let away = getattr_of(&client, (&pseudo, "away"), &wanted).await?;
    let second = getattr_of(&client, (&pseudo, "second"), &wanted).await?;
    assert_eq!(
        away.fs_locations,
        away_from(real_path(&server, "outer/away"))
    );
    assert_ne!(away.fsid, second.fsid);
    let listed = client.readdir(&pseudo, &wanted).await?;
    for expected in [away, second] {
        assert!(listed.iter().any(|entry| entry.attributes == expected));
    }
    Ok(())
}

async fn fs_root_is_relative_to_fsid_0(minor: u32) -> Result<()> {
    let server = serve(&["outer/away"], &format!("$ *(insecure,fsid=0)\n{AWAY}"));
    let client = server.client(minor).await;
    let outer = client.lookup_path("outer").await?;
    let found = getattr_of(&client, (&outer, "away"), &[attr::FS_LOCATIONS]).await?;
    assert_eq!(found.fs_locations, away_from("/outer/away"));
    Ok(())
}

async fn a_referral_above_the_client_s_root_hides_nothing(minor: u32) -> Result<()> {
    let table = format!("{AWAY}\n$/outer/away/root *(insecure,fsid=0)");
    let server = serve(&["outer/away/root/inside"], &table);
    let client = server.client(minor).await;
    assert_eq!(names(&client, &client.root().await?).await?, ["inside"]);
    Ok(())
}

async fn an_operation_on_a_referral_is_moved(minor: u32) -> Result<()> {
    let (server, client, outer) = referring(minor).await?;
    let open = client
        .open_owner("owner")
        .open_args(OpenClaim::Null("new".into()), Open::write().create(0o644));
    let readdir = ReadDirArgs {
        cookie: 0,
        verifier: [0; 8],
        dir_count: 4096,
        max_count: 4096,
        request: Bitmap::of(&[attr::FS_LOCATIONS]),
    };
    let name = "hidden".into();
    let mut ops = vec![
        Op::GetFh,
        Op::SaveFh,
        Op::LookupP,
        op::lookup("hidden"),
        op::getattr(&[attr::FSID, attr::MOUNTED_ON_FILEID]),
        op::setattr(StateId::ANONYMOUS, &Attributes::default()),
        op::create("new", CreateKind::Directory, op::mode(0o755)),
        op::remove("hidden"),
        AccessArgs { access: 1 }.into(),
        SecInfoArgs { name }.into(),
        readdir.into(),
        open.into(),
    ];
    ops.extend((minor > 0).then(|| ReclaimCompleteArgs { one_fs: true }.into()));
    for last in ops {
        let opcode = last.opcode();
        let ops = [op::put_fh(&outer), op::lookup("away"), last];
        let reply = client.compound(ops).await?;
        let outcome = (reply.status, reply.results.len());
        assert_eq!(outcome, (Status::MOVED, 3), "{opcode}");
    }
    assert_eq!(client.remove(&outer, "away").await.status(), Status::ACCESS);
    assert_eq!(fs::read_dir(server.path("outer/away")).unwrap().count(), 1);
    Ok(())
}

async fn a_request_goes_on_past_a_referral(minor: u32) -> Result<()> {
    let (_server, client, outer) = referring(minor).await?;
    let client_id = client.client_id();
    let without_handle = match minor {
        0 => RenewArgs { client_id }.into(),
        _ => TestStateIdArgs { stateids: vec![] }.into(),
    };
    let ops = [
        op::put_fh(&outer),
        Op::SaveFh,
        op::lookup("away"),
        without_handle,
        Op::RestoreFh,
        op::lookup("away"),
        op::put_fh(&outer),
        Op::GetFh,
    ];
    assert_eq!(client.run(ops).await?.handle()?, outer);
    Ok(())
}

async fn verify_compares_only_what_a_referral_has(minor: u32) -> Result<()> {
    let (_server, client, outer) = referring(minor).await?;
    let actual = getattr_of(&client, (&outer, "away"), &[attr::FSID, attr::FS_LOCATIONS]).await?;
    let altered = |alter: fn(&mut Attributes)| {
        let mut claimed = actual.clone();
        alter(&mut claimed);
        claimed.to_fattr()
    };
    for (attrs, expected) in [
        (actual.to_fattr(), [Status::OK, Status::SAME]),
        (
            altered(|it| it.fs_locations = away_from("/elsewhere")),
            [Status::NOT_SAME, Status::OK],
        ),
        (altered(|it| it.fs_locations = None), [Status::MOVED; 2]),
        (altered(|it| it.size = Some(0)), [Status::MOVED; 2]),
    ] {
        let verify: Op = VerifyArgs {
            attrs: attrs.clone(),
        }
        .into();
        for (last, expected) in [verify, NVerifyArgs { attrs }.into()]
            .into_iter()
            .zip(expected)
        {
            let ops = [op::put_fh(&outer), op::lookup("away"), last];
            assert_eq!(client.run(ops).await.status(), expected);
        }
    }
    Ok(())
}

async fn readdir_reports_a_referral_as_it_was_asked_to(minor: u32) -> Result<()> {
    let (server, client, outer) = referring(minor).await?;
    let list = async |wanted: &[u32]| -> Result<_> {
        let mut entries = client.readdir(&outer, wanted).await?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        let [away, here] = entries.try_into().unwrap();
        assert_eq!(here.attributes.bitmap(), Bitmap::of(wanted));
        Ok(away.attributes)
    };
    for wanted in [&[attr::TYPE][..], &[attr::MOUNTED_ON_FILEID], &[]] {
        assert_eq!(list(wanted).await.status(), Status::MOVED);
    }

    let bare = [attr::RDATTR_ERROR, attr::MOUNTED_ON_FILEID];
    for more in [&[][..], &[attr::TYPE], &[attr::SIZE, attr::FILEHANDLE]] {
        let away = list(&[&bare[..], more].concat()).await?;
        assert_eq!(away.bitmap(), Bitmap::of(&bare));
        assert_eq!(away.rdattr_error, Some(Status::MOVED));
    }

    let away = list(&[attr::RDATTR_ERROR, attr::SIZE, attr::FS_LOCATIONS]).await?;
    assert_eq!((away.rdattr_error, away.size), (Some(Status::OK), None));
    assert_eq!(
        away.fs_locations,
        away_from(real_path(&server, "outer/away"))
    );

    // Only the directory is a referral, and not its name.
    let here = client.lookup(&outer, "here").await?;
    client.mkdir(&here, "away", 0o755).await?;
    assert_eq!(names(&client, &here).await?, ["away"]);
    Ok(())
}

async fn a_present_file_system_has_no_other_location(minor: u32) -> Result<()> {
    let (server, client, outer) = referring(minor).await?;
    let wanted = [attr::SUPPORTED_ATTRS, attr::FS_LOCATIONS];
    let found = getattr_of(&client, (&outer, "here"), &wanted).await?;
    assert!(found.supported_attrs.unwrap().contains(attr::FS_LOCATIONS));
    let expected = FsLocations {
        root: pathname(real_path(&server, "outer")),
        locations: Vec::new(),
    };
    assert_eq!(found.fs_locations, Some(expected));
    let listed = client.readdir(&outer, &wanted).await?;
    let here = listed.iter().find(|entry| entry.name == "here").unwrap();
    assert_eq!(here.attributes.fs_locations, found.fs_locations);
    let pseudo = client.getattr(&client.root().await?, &wanted).await?;
    assert_eq!(pseudo.fs_locations, Some(FsLocations::default()));
    Ok(())
}

async fn a_referral_is_for_the_clients_of_its_rule(minor: u32) -> Result<()> {
    let table = format!("{OUTER}\n$/outer/away -insecure 127.0.0.2(refer=/@other) 127.0.0.3");
    let server = serve(&["outer/away/inside"], &table);
    let at = async |host| {
        let mut options = ClientOptions::minor(minor);
        options.connect.source = Some([127, 0, 0, host].into());
        Client::connect(server.address(), options).await
    };
    let referred = at(2).await?;
    let refused = walk(&server, &referred, "outer/away").await;
    assert_eq!(refused.status(), Status::MOVED);
    // One client has no rule there, and the other has a rule without the option.
    for client in [at(1).await?, at(3).await?] {
        let away = walk(&server, &client, "outer/away").await?;
        assert_eq!(names(&client, &away).await?, ["inside"]);
        let inside = client.lookup(&away, "inside").await?;
        assert_eq!(names(&referred, &inside).await.status(), Status::MOVED);
    }
    Ok(())
}

async fn a_new_referral_hides_files_from_old_handles(minor: u32) -> Result<()> {
    // With this referral, the handles below are found to be clear of the first table's.
    let before = format!("{OUTER}\n$/outer/early *(insecure,refer=/@other)");
    let directories = ["outer/away/deep", "outer/awayside", "outer/early/inside"];
    let mut server = serve(&directories, &before);
    server.write_file("outer/away/deep/file", "old");
    server.write_file("outer/awayside/file", "kept");
    let client = server.client(minor).await;
    let mut hidden = Vec::new();
    for path in ["outer/away", "outer/away/deep", "outer/away/deep/file"] {
        hidden.push(walk(&server, &client, path).await?);
    }
    let beside = walk(&server, &client, "outer/awayside/file").await?;
    let (file, anonymous) = (&hidden[2], StateId::ANONYMOUS);
    assert_eq!(client.read(file, anonymous, 0, 9).await?.data, "old");

    server.reload(&format!("{before}\n{AWAY}"));
    for has_restarted in [false, true] {
        if has_restarted {
            server.restart();
        }
        let client = server.client(minor).await;
        for (depth, handle) in hidden.iter().enumerate() {
            let size = client.getattr(handle, &[attr::SIZE]).await;
            assert_eq!(size.status(), Status::MOVED);
            let wanted = [attr::FS_LOCATIONS, attr::MOUNTED_ON_FILEID];
            let found = client.getattr(handle, &wanted).await?;
            assert_eq!(
                found.fs_locations,
                away_from(real_path(&server, "outer/away"))
            );
            assert_eq!(found.mounted_on_fileid.is_some(), depth == 0);
        }
        let written = client.write(file, anonymous, 0, "new", Stability::FileSync);
        assert_eq!(written.await.status(), Status::MOVED);
        let returned = client.return_delegation(file, anonymous).await;
        assert_eq!(returned.status(), Status::MOVED);
        assert_eq!(client.read(&beside, anonymous, 0, 9).await?.data, "kept");
    }

    server.reload(&before);
    let client = server.client(minor).await;
    assert_eq!(client.read(file, anonymous, 0, 9).await?.data, "old");
    Ok(())
}

async fn a_new_referral_takes_over_the_handle_of_its_empty_directory(minor: u32) -> Result<()> {
    let mut server = serve(&["outer/away"], OUTER);
    let client = server.client(minor).await;
    let away = walk(&server, &client, "outer/away").await?;
    server.reload(&format!("{OUTER}\n{AWAY}"));
    assert_eq!(
        client.mkdir(&away, "new", 0o755).await.status(),
        Status::MOVED
    );
    Ok(())
}

async fn an_export_that_becomes_a_referral_hides_the_exports_in_it(minor: u32) -> Result<()> {
    let inner = "$/outer/away/way/inner *(insecure)";
    let mut server = serve(&["outer/away/way/inner", "outer/away/own"], inner);
    let client = server.client(minor).await;
    let pseudo = walk(&server, &client, "outer/away/way").await?;
    let nested = client.lookup(&pseudo, "inner").await?;
    server.reload(&format!("{inner}\n$/outer/away *(insecure)"));
    let own = walk(&server, &client, "outer/away/own").await?;

    server.reload(&format!("{inner}\n{AWAY}"));
    for handle in [pseudo, nested, own] {
        assert_eq!(names(&client, &handle).await.status(), Status::MOVED);
        let found = client.getattr(&handle, &[attr::FS_LOCATIONS]).await?;
        assert_eq!(
            found.fs_locations,
            away_from(real_path(&server, "outer/away"))
        );
    }
    Ok(())
}

async fn a_file_with_a_name_outside_a_referral_stays_usable(minor: u32) -> Result<()> {
    let mut server = serve(&["outer/away"], OUTER);
    server.write_file("outer/away/file", "text");
    fs::hard_link(server.path("outer/away/file"), server.path("outer/link")).unwrap();
    let client = server.client(minor).await;
    // The server comes to know the file by the name that is about to be hidden.
    walk(&server, &client, "outer/away/file").await?;
    server.reload(&format!("{OUTER}\n{AWAY}"));
    let link = walk(&server, &client, "outer/link").await?;
    assert_eq!(
        client.read(&link, StateId::ANONYMOUS, 0, 9).await?.data,
        "text"
    );
    Ok(())
}

async fn exchange_id_announces_referrals(minor: u32) -> Result<()> {
    let server = Server::start();
    let client = server.client(minor).await;
    let flags = client.session().unwrap().exchange_id.flags;
    assert_ne!(flags & SUPP_MOVED_REFER, 0);
    Ok(())
}

fn server_with_a_file_to_hide(disk: &Disk) -> Server {
    let setup = Setup {
        export: disk.path().join("export"),
        ..Setup::privileged()
    };
    let server = setup.exports("").start();
    server.make_directories("outer/away");
    server.write_file("outer/away/file", "old");
    server
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_file_is_hidden_though_the_kernel_has_forgotten_its_name() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = server_with_a_file_to_hide(&disk);
    server.write_file("outer/file", "kept");
    server.reload(OUTER);
    let client = server.client(1).await;
    let hidden = walk(&server, &client, "outer/away/file").await?;
    let beside = walk(&server, &client, "outer/file").await?;

    server.reload(&format!("{OUTER}\n{AWAY}"));
    server.kill();
    disk.reattach();
    server.restart();
    let client = server.client(1).await;
    let read = async |file| client.read(file, StateId::ANONYMOUS, 0, 9).await;
    assert_eq!(read(&hidden).await.status(), Status::MOVED);
    assert_eq!(read(&beside).await?.data, "kept");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_reclaim_does_not_wait_for_the_search_that_a_referral_needs() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let mut server = server_with_a_file_to_hide(&disk);
    // A search meets these first, and they are more than it reads for one request.
    server.write_file("outer/filler", "");
    for number in 0..45_000 {
        let link = server.path(format!("outer/{number}"));
        fs::hard_link(server.path("outer/filler"), link).unwrap();
    }
    server.reload(OUTER);
    let mut holder = StatefulClient::new(server.client(1).await).await?;
    holder.root = walk(&server, &holder.client, "outer/away").await?;
    holder.open(Open::read_write()).await?;

    server.reload(&format!("{OUTER}\n{AWAY}"));
    server.kill();
    disk.reattach();
    server.restart();
    let mut holder = holder.reconnect(&server).await?;
    holder.reclaim_open().await?;
    holder.client.reclaim_complete().await?;
    let file = holder.file();
    let read = holder.client.read(&file.handle, file.stateid, 0, 9).await;
    assert_eq!(read.status(), Status::MOVED);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_handle_of_a_mount_point_is_no_way_into_a_referral() -> Result<()> {
    let mut server = Setup::privileged().exports("").start();
    server.make_directories("outer/away/mount");
    let _mount = Mount::tmpfs(server.path("outer/away/mount"));
    server.reload(OUTER);
    let client = server.client(1).await;
    let stand_in = walk(&server, &client, "outer/away/mount").await?;
    parent(&client, &stand_in).await?;
    server.reload(&format!("{OUTER}\n{AWAY}"));
    assert_eq!(parent(&client, &stand_in).await.status(), Status::MOVED);
    Ok(())
}
