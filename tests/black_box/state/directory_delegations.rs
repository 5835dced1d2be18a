//! Delegations of directories.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::SystemTime;

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, Setup, StatefulClient, eventually, listing, with_sessions};
use nfs4_wire::callback::CbOp;
use nfs4_wire::{
    Attributes, DelegReturnArgs, FileHandle, GetDirDelegationArgs, GetDirDelegationResult, StateId,
    Status, attr,
};

with_sessions!(
    another_client_s_change_waits_for_the_return,
    a_local_change_recalls,
    what_leaves_the_directory_alone_recalls_nothing,
    a_refusal_is_no_error,
    a_delegation_that_is_not_returned_is_revoked,
    a_reload_recalls,
    the_request_that_returns_one_shows_no_later_change,
    only_a_client_that_has_seen_the_last_change_gets_one,
    the_change_attribute_advances_after_the_return_if_a_local_program_has_made_a_change,
);

const EXPORTS: &str = "$ 127.0.0.1(rw,fsid=0,insecure,no_root_squash)";

struct Holder {
    holder: StatefulClient,
    directory: FileHandle,
    stateid: StateId,
}

async fn change_attribute(client: &Client, file: &FileHandle) -> Result<u64> {
    Ok(client.getattr(file, &[attr::CHANGE]).await?.change.unwrap())
}

async fn ask(client: &Client, directory: &FileHandle) -> Result<Option<StateId>> {
    change_attribute(client, directory).await?;
    ask_at_once(client, directory).await
}

async fn ask_at_once(client: &Client, directory: &FileHandle) -> Result<Option<StateId>> {
    let ops = [
        op::put_fh(directory),
        GetDirDelegationArgs::default().into(),
    ];
    Ok(match client.run(ops).await?.get()? {
        GetDirDelegationResult::Granted(it) => Some(it.stateid),
        GetDirDelegationResult::Unavailable(_) => None,
    })
}

async fn with_callbacks(fixture: &Fixture) -> Result<StatefulClient> {
    let options = ClientOptions::minor(fixture.client.minor()).with_callbacks();
    StatefulClient::connect(&fixture.server, options).await
}

impl Holder {
    /// Holds a new directory. Unless its name says otherwise, that has the file `old`.
    async fn of(fixture: &Fixture, name: &str) -> Result<Self> {
        fixture.server.make_directories(name);
        fixture.server.chmod(name, 0o755);
        if !name.contains("empty") {
            fixture.server.write_file(format!("{name}/old"), "");
        }
        let holder = with_callbacks(fixture).await?;
        let directory = holder.client.lookup(&holder.root, name).await?;
        // The server may refuse at any time.
        let mut granted = None;
        eventually(name, async || {
            granted = ask(&holder.client, &directory).await?;
            Ok(granted.is_some())
        })
        .await?;
        let stateid = granted.unwrap();
        Ok(Self {
            holder,
            directory,
            stateid,
        })
    }

    async fn recall(&self) {
        let callback = self.holder.callback().await;
        let expected = (self.stateid, &self.directory);
        assert!(
            matches!(callback.op(), Some(CbOp::Recall(it)) if (it.stateid, &it.handle) == expected),
            "{callback:?}"
        );
    }

    async fn give_back(&self) -> Result<()> {
        (self.holder.client)
            .return_delegation(&self.directory, self.stateid)
            .await
    }
}

const CHANGES: [&str; 11] = [
    "create",
    "mkdir",
    "hard link",
    "remove",
    "rename in",
    "rename out",
    "rename within",
    "chmod",
    "move",
    "remove empty",
    "replace empty",
];

/// Makes the change of that name to the directory of that name.
async fn change(fixture: &Fixture, client: &Client, name: &str, at: &FileHandle) -> Status {
    let root = &fixture.root;
    let private = Attributes {
        mode: Some(0o700),
        ..Attributes::default()
    };
    match name {
        "create" => {
            let how = Open::write().create(0o644);
            client
                .open_owner("creator")
                .open(at, "new", how)
                .await
                .status()
        }
        "mkdir" => client.mkdir(at, "new", 0o755).await.status(),
        "hard link" => client.link(&fixture.file, at, "new").await.status(),
        "remove" => client.remove(at, "old").await.status(),
        "rename in" => client.rename(root, "fifo", at, "new").await.status(),
        "rename out" => client.rename(at, "old", root, "old").await.status(),
        "rename within" => client.rename(at, "old", at, "new").await.status(),
        "chmod" => client.setattr(at, &private).await.status(),
        "move" => client.rename(root, name, root, "moved").await.status(),
        "remove empty" => client.remove(root, name).await.status(),
        _ => client.rename(root, "dir", root, name).await.status(),
    }
}

async fn another_client_s_change_waits_for_the_return(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    // In 4.0 a change does not name its client.
    let other = fixture
        .server
        .client(if minor == 1 { 0 } else { minor })
        .await;
    for name in CHANGES {
        let held = Holder::of(&fixture, name).await?;
        let before = fixture.metadata(name);
        let attempt = async || change(&fixture, &other, name, &held.directory).await;
        let changed = eventually(name, async || Ok(attempt().await == Status::OK));
        let returned = async {
            held.recall().await;
            let ctime = |it: &fs::Metadata| (it.ctime(), it.ctime_nsec());
            assert_eq!(ctime(&fixture.metadata(name)), ctime(&before), "{name}");
            held.give_back().await
        };
        tokio::try_join!(changed, returned)?;
    }
    Ok(())
}

async fn a_local_change_recalls(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let path = |name: &str| fixture.server.path(name);
    for name in CHANGES.into_iter().chain(["set mtime"]) {
        let held = Holder::of(&fixture, name).await?;
        let (old, new) = (path(name).join("old"), path(name).join("new"));
        match name {
            "create" => fs::write(new, ""),
            "mkdir" => fs::create_dir(new),
            "hard link" => fs::hard_link(path("file"), new),
            "remove" => fs::remove_file(old),
            "rename in" => fs::rename(path("fifo"), new),
            "rename out" => fs::rename(old, path("old")),
            "rename within" => fs::rename(old, new),
            "chmod" => fs::set_permissions(path(name), PermissionsExt::from_mode(0o700)),
            "move" => fs::rename(path(name), path("moved")),
            "remove empty" => fs::remove_dir(path(name)),
            "replace empty" => fs::rename(path("dir"), path(name)),
            _ => File::open(path(name))
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH),
        }
        .unwrap();
        println!("{name}");
        held.recall().await;
        held.give_back().await?;
    }
    Ok(())
}

async fn what_leaves_the_directory_alone_recalls_nothing(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut all = Vec::new();
    for name in CHANGES {
        let held = Holder::of(&fixture, name).await?;
        let own = change(&fixture, &held.holder.client, name, &held.directory).await;
        assert_eq!(own, Status::OK, "{name}");
        // A client that removes a directory has no more use for it.
        all.extend((!name.contains("empty")).then_some(held));
    }

    let held = Holder::of(&fixture, "untouched").await?;
    let (other, at) = (&fixture.client, &held.directory);
    assert_eq!(
        change(&fixture, &other.as_user(4321, 4321), "mkdir", at).await,
        Status::ACCESS
    );
    assert_eq!(other.mkdir(at, "old", 0o755).await.status(), Status::EXIST);
    assert_eq!(other.remove(at, "missing").await.status(), Status::NOENT);
    let how = Open::write().create(0o644);
    other.open_owner("appender").open(at, "old", how).await?;
    fs::write(fixture.server.path("untouched/old"), "contents").unwrap();
    fixture.server.chmod("untouched/old", 0o600);
    all.push(held);

    // Events are read in order, so this recall comes after any that the above have caused.
    let last = Holder::of(&fixture, "last").await?;
    fixture.server.chmod("last", 0o700);
    last.recall().await;
    for held in all {
        held.holder.client.renew().await?;
        let mut callbacks = std::iter::from_fn(|| held.holder.client.callbacks().try_next());
        assert!(callbacks.all(|it| it.op().is_none()));
    }
    Ok(())
}

async fn a_refusal_is_no_error(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::with_limit("delegations=8"), minor).await?;
    assert_eq!(
        ask(&fixture.client, &fixture.dir).await?,
        None,
        "without a back channel"
    );
    let holder = with_callbacks(&fixture).await?;
    assert_eq!(
        ask(&holder.client, &fixture.file).await.status(),
        Status::NOTDIR
    );
    fixture.server.chmod("dir", 0o711);
    assert_eq!(
        ask(&holder.client.as_user(4321, 4321), &fixture.dir).await?,
        None,
        "unreadable"
    );
    assert!(ask(&holder.client, &fixture.dir).await?.is_some());
    assert_eq!(
        ask(&holder.client, &fixture.dir).await?,
        None,
        "held already"
    );

    let mut granted = 1;
    for name in (0..12).map(|number| number.to_string()) {
        let directory = holder.client.mkdir(&holder.root, name, 0o755).await?;
        granted += u64::from(ask(&holder.client, &directory).await?.is_some());
    }
    assert!((2..=8).contains(&granted), "{granted}");
    let clients = listing(&fixture.server, "clients");
    let counts = clients
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["delegations"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), granted);
    Ok(())
}

async fn a_delegation_that_is_not_returned_is_revoked(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().lease(2), minor).await?;
    let held = Holder::of(&fixture, "kept").await?;
    let other = StatefulClient::new(fixture.server.client(minor).await).await?;
    let attempt = async || change(&fixture, &other.client, "mkdir", &held.directory).await;
    assert_eq!(attempt().await, Status::DELAY);
    eventually("the revocation", async || Ok(attempt().await == Status::OK)).await?;
    assert_eq!(held.give_back().await.status(), Status::DELEG_REVOKED);
    Ok(())
}

async fn a_reload_recalls(minor: u32) -> Result<()> {
    let mut fixture = Fixture::with(Setup::default().exports(EXPORTS), minor).await?;
    let held = Holder::of(&fixture, "held").await?;
    fixture.server.reload(&EXPORTS.replace("rw", "ro"));
    held.recall().await;
    held.give_back().await
}

async fn only_a_client_that_has_seen_the_last_change_gets_one(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (holder, dir) = (with_callbacks(&fixture).await?, &fixture.dir);
    assert_eq!(ask_at_once(&holder.client, dir).await?, None);
    change_attribute(&holder.client, dir).await?;
    fixture.client.mkdir(dir, "unseen", 0o755).await?;
    assert_eq!(ask_at_once(&holder.client, dir).await?, None);
    holder.client.remove(dir, "unseen").await?;
    assert!(ask_at_once(&holder.client, dir).await?.is_some());
    Ok(())
}

async fn the_change_attribute_advances_after_the_return_if_a_local_program_has_made_a_change(
    minor: u32,
) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for (name, is_local) in [("own", false), ("local", true)] {
        let held = Holder::of(&fixture, name).await?;
        let (client, at) = (&held.holder.client, &held.directory);
        match is_local {
            true => fixture.server.write_file("local/new", ""),
            false => _ = client.mkdir(at, "new", 0o755).await?,
        }
        let while_held = change_attribute(client, at).await?;
        held.give_back().await?;
        assert_eq!(change_attribute(client, at).await? != while_held, is_local);
    }
    Ok(())
}

async fn the_request_that_returns_one_shows_no_later_change(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let held = Holder::of(&fixture, "held").await?;
    let (client, at, stateid) = (&held.holder.client, &held.directory, held.stateid);
    let at_grant = change_attribute(client, at).await?;
    client.mkdir(at, "new", 0o755).await?;
    let ops = [
        op::put_fh(at),
        op::getattr(&[attr::CHANGE]),
        DelegReturnArgs { stateid }.into(),
    ];
    assert_eq!(client.run(ops).await?.attributes()?.change, Some(at_grant));
    assert!(change_attribute(client, at).await? > at_grant);
    Ok(())
}
