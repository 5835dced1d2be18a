//! Recalling delegations, and revoking those that do not come back.

use std::net::{Ipv4Addr, SocketAddr};
use std::{fs, io};

use nfs4_client::{CALLBACK_PROGRAM, Client, ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, Setup, StatefulClient, eventually, in_every_minor, with_sessions};
use nfs4_wire::callback::CbOp;
use nfs4_wire::flags::sequence_status::RECALLABLE_STATE_REVOKED;
use nfs4_wire::flags::share_access;
use nfs4_wire::{
    Attributes, DelegReturnArgs, Delegation, FreeStateIdArgs, LockType, NetAddr, OpenClaim,
    SetClientIdArgs, SetClientIdConfirmArgs, SetClientIdResult, StateId, Status, TestStateIdArgs,
    TestStateIdResult, WhyNoDelegation,
};

in_every_minor!(
    an_open_waits_for_the_return,
    another_client_s_change_recalls,
    a_local_change_recalls,
    a_local_open_waits_for_the_return,
    a_delegation_that_is_not_returned_is_revoked,
);

with_sessions!(
    a_recall_names_the_request_that_granted,
    a_lock_test_recalls_a_write_delegation,
    a_recall_from_many_readers_is_one_conflict_for_the_directory,
);

async fn an_open_waits_for_the_return(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    let mut other = StatefulClient::new(fixture.client.clone()).await?;
    assert_eq!(other.open(Open::write()).await.status(), Status::DELAY);
    holder.recall().await;

    let claim = OpenClaim::DelegateCur(holder.delegation(), "file".into());
    let mut cached = holder.client.open_owner("opened under the delegation");
    let file = cached
        .open_claim(&fixture.root, claim, Open::read())
        .await?;
    holder.return_delegation().await?;
    other.open(Open::write()).await?;
    cached.close(&file).await
}

async fn a_recall_from_many_readers_is_one_conflict_for_the_directory(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("other", "");
    let mut readers = Vec::new();
    // Twice the conflicts that stop delegations in a directory.
    for _ in 0..32 {
        readers.push(StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?);
    }
    let mut writer = StatefulClient::new(fixture.client.clone()).await?;
    assert_eq!(writer.open(Open::write()).await.status(), Status::DELAY);
    let reader = &mut readers[0];
    reader.recall().await;
    reader.return_delegation().await?;

    eventually("a delegation of another file", async || {
        let how = Open::new(share_access::READ | share_access::WANT_READ_DELEG);
        let other = reader.opener.open(&fixture.root, "other", how).await?;
        let contention = Delegation::NoneExt(WhyNoDelegation::Contention(false));
        assert_ne!(other.result.delegation, contention);
        Ok(other.result.delegation.stateid().is_some())
    })
    .await
}

async fn another_client_s_change_recalls(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (client, root) = (&fixture.client, &fixture.root);
    let mut holder = StatefulClient::connect(
        &fixture.server,
        ClientOptions::minor(minor).with_callbacks(),
    )
    .await?;
    let private = Attributes {
        mode: Some(0o600),
        ..Attributes::default()
    };
    let closed = Attributes {
        acl: Some(Vec::new()),
        ..Attributes::default()
    };
    for name in [
        "remove",
        "rename",
        "replace",
        "hard link",
        "chmod",
        "acl",
        "write",
    ] {
        fixture.server.write_file(name, "");
        holder.obtain_delegation(name, Open::read()).await?;
        let file = &holder.file().handle;
        let change = async || match name {
            "remove" => client.remove(root, name).await.status(),
            "rename" => client.rename(root, name, root, "renamed").await.status(),
            "replace" => client.rename(root, "file", root, name).await.status(),
            "hard link" => client.link(file, root, "linked").await.status(),
            "chmod" => client.setattr(file, &private).await.status(),
            "acl" => client.setattr(file, &closed).await.status(),
            _ => fixture.write(file, StateId::ANONYMOUS).await.status(),
        };
        let changed = eventually(name, async || Ok(change().await == Status::OK));
        let returned = async {
            holder.recall().await;
            holder.return_delegation().await
        };
        tokio::try_join!(changed, returned)?;
    }
    Ok(())
}

async fn a_local_change_recalls(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let mut holder = StatefulClient::connect(
        &fixture.server,
        ClientOptions::minor(minor).with_callbacks(),
    )
    .await?;
    for name in ["remove", "rename", "replace", "chmod"] {
        fixture.server.write_file(name, "");
        holder.obtain_delegation(name, Open::read()).await?;
        let path = fixture.server.path(name);
        match name {
            "remove" => fs::remove_file(path).unwrap(),
            "rename" => fs::rename(path, fixture.server.path("renamed")).unwrap(),
            "replace" => fs::rename(fixture.server.path("file"), path).unwrap(),
            _ => fixture.server.chmod(name, 0o600),
        }
        holder.recall().await;
        holder.return_delegation().await?;
    }
    Ok(())
}

async fn a_local_open_waits_for_the_return(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    let path = fixture.server.path("file");
    let writer = std::thread::spawn(|| fs::write(path, "new"));
    holder.recall().await;
    let read = holder
        .client
        .read(&fixture.file, holder.delegation(), 0, 99);
    assert_eq!(read.await?.data, Fixture::TEXT);
    holder.return_delegation().await?;
    eventually("the local write", async || Ok(writer.is_finished())).await?;
    writer.join().unwrap().unwrap();
    Ok(())
}

async fn a_delegation_that_is_not_returned_is_revoked(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().lease(2), minor).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    let mut other = StatefulClient::new(fixture.server.client(minor).await).await?;
    other.open_retrying_on(Status::DELAY, Open::write()).await?;

    let (client, stateid) = (&holder.client, holder.delegation());
    let revoked = fixture.by_minor(Status::BAD_STATEID, Status::DELEG_REVOKED);
    assert_eq!(
        client.read(&fixture.file, stateid, 0, 1).await.status(),
        revoked
    );
    client
        .read(&fixture.file, holder.file().stateid, 0, 1)
        .await?;
    let Some(session) = client.session() else {
        return Ok(());
    };
    assert_eq!(session.status_flags(), RECALLABLE_STATE_REVOKED);
    let stateids = vec![stateid];
    let tested = client.run([TestStateIdArgs { stateids }.into()]).await?;
    assert_eq!(tested.get::<TestStateIdResult>()?.statuses, [revoked]);
    client.run([FreeStateIdArgs { stateid }.into()]).await?;
    eventually(
        "the flag to clear",
        async || Ok(session.status_flags() == 0),
    )
    .await
}

async fn a_recall_names_the_request_that_granted(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, minor, Open::read()).await?;
    holder.stop_renewing();
    let session = holder.client.session().unwrap();
    // A slot of its own, so that the request's numbers are known.
    let (_lowest, slot) = (session.take_slot().await?, session.take_slot().await?);
    let sequence = slot.sequence(true);
    let claim = OpenClaim::Null("new".into());
    let open = holder
        .opener
        .open_args(claim, Open::read_write().create(0o644));
    let ops = [sequence.into(), op::put_fh(&fixture.root), open.into()];
    assert_eq!(holder.client.bare_compound(ops).await?.status, Status::OK);

    fixture.server.chmod("new", 0o600);
    let recall = holder.callback().await;
    let [CbOp::Sequence(header), CbOp::Recall(_)] = &recall.args.ops[..] else {
        panic!("expected CB_SEQUENCE and CB_RECALL, not {recall:?}");
    };
    let referring = &header.referring_calls[0];
    assert_eq!(referring.session_id, session.id());
    let call = referring.calls[0];
    assert_eq!(
        (call.slot, call.sequence_id),
        (sequence.slot, sequence.sequence_id)
    );
    Ok(())
}

#[tokio::test]
async fn a_4_0_client_is_called_only_at_the_address_that_it_connected_from() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    let elsewhere = std::net::TcpListener::bind((Ipv4Addr::new(127, 0, 0, 2), 0)).unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    let address: SocketAddr = elsewhere.local_addr().unwrap();
    let update = SetClientIdArgs {
        client: fixture.client.options().owner(),
        callback_program: CALLBACK_PROGRAM,
        callback_address: NetAddr::tcp(address),
        callback_ident: 1,
    };
    let reply = fixture.client.run([update.into()]).await?;
    let &SetClientIdResult { client_id, confirm } = reply.get()?;
    fixture
        .client
        .run([SetClientIdConfirmArgs { client_id, confirm }.into()])
        .await?;

    // By the time that a later client's path has been tested, this one's would have been.
    StatefulClient::with_delegation(&fixture.server, 0, Open::read()).await?;
    let mut stateful = StatefulClient::new(fixture.client.clone()).await?;
    for _ in 0..2 {
        stateful.open(Open::read()).await?;
        assert_eq!(stateful.file().result.delegation, Delegation::None);
    }
    assert_eq!(
        elsewhere.accept().unwrap_err().kind(),
        io::ErrorKind::WouldBlock
    );
    Ok(())
}

/// The server is shown a shorter `fs.lease-break-time` than the kernel's, which is not changed.
#[tokio::test]
#[ignore = "needs root"]
async fn a_delegation_is_revoked_before_the_kernel_lets_a_local_program_in() -> Result<()> {
    let setting = tempfile::NamedTempFile::new().unwrap();
    fs::write(&setting, "1\n").unwrap();
    let setup = Setup::with_bind_mount(setting.path(), "/proc/sys/fs/lease-break-time");
    let fixture = Fixture::with(setup.lease(600), 1).await?;
    let mut holder =
        StatefulClient::with_delegation(&fixture.server, 1, Open::read_write()).await?;
    let open_locally = async |name| {
        let path = fixture.server.path(name);
        let reader = std::thread::spawn(|| fs::read(path).unwrap());
        eventually("the local open", async || Ok(reader.is_finished()))
            .await
            .unwrap();
        reader.join().unwrap()
    };
    let use_delegation = async |holder: &StatefulClient| {
        let read = holder
            .client
            .read(&holder.file().handle, holder.delegation(), 0, 1);
        read.await.status()
    };
    open_locally("file").await;
    assert_eq!(use_delegation(&holder).await, Status::DELEG_REVOKED);

    // A chmod waits for nobody, so the time runs only from the open that follows it.
    holder =
        StatefulClient::connect(&fixture.server, ClientOptions::minor(1).with_callbacks()).await?;
    fixture.server.write_file("second", "");
    holder
        .obtain_delegation("second", Open::read_write())
        .await?;
    fixture.server.chmod("second", 0o600);
    holder.recall().await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(use_delegation(&holder).await, Status::OK);
    open_locally("second").await;
    assert_eq!(use_delegation(&holder).await, Status::DELEG_REVOKED);
    Ok(())
}

/// RFC 8881 section 10.4.2: the holder keeps its locks to itself until it is recalled.
async fn a_lock_test_recalls_a_write_delegation(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let options = ClientOptions::minor(minor).with_callbacks();
    let holder = Client::connect(fixture.server.address(), options).await?;
    let mut opener = holder.open_owner("a");
    let file = opener
        .open(&fixture.root, "file", Open::read_write())
        .await?;
    assert!(matches!(file.result.delegation, Delegation::Write(_)));
    let mut locker = holder.lock_owner("a");
    assert_eq!(
        locker.test(&fixture.file, LockType::Write, 0, 1).await?,
        None
    );

    let asker = fixture.client.lock_owner("b");
    let test = || asker.test(&fixture.file, LockType::Read, 0, 1);
    assert_eq!(test().await.status(), Status::DELAY);
    let recall = holder.callbacks().next().await;
    let Some(CbOp::Recall(recall)) = recall.op() else {
        panic!("the holder got another callback");
    };
    locker
        .lock(&mut opener, &file, LockType::Write, 0, 1)
        .await?;
    let stateid = recall.stateid;
    holder
        .run([
            op::put_fh(&fixture.file),
            DelegReturnArgs { stateid }.into(),
        ])
        .await?;
    assert!(test().await?.is_some());
    Ok(())
}
