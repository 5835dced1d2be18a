//! Rules of the RFCs that everyday clients seldom exercise.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Scene, Setup, in_every_minor, with_sessions};
use nfs4_wire::callback::CbOp;
use nfs4_wire::flags::{open_result, share_access, share_deny};
use nfs4_wire::{
    Attributes, CloseArgs, CompoundResult, DelegReturnArgs, Delegation, DelegationType, LockTArgs,
    LockType, Op, OpenClaim, OpenConfirmArgs, StateId, Status, Time, Writer, attr,
};

with_sessions!(
    only_close_minds_the_seqid_of_the_current_stateid,
    no_reply_outgrows_its_session,
    names_are_not_promised_to_be_utf8,
    any_wish_for_a_delegation_is_given_a_reason,
    a_lock_test_recalls_a_write_delegation,
);
in_every_minor!(a_writer_reclaims_its_read_delegation);

/// RFC 7530 section 9.1.11.
#[tokio::test]
async fn a_reclaim_needs_no_confirming() -> Result<()> {
    let mut scene = Scene::new(0).await?;
    scene.open("a", "file", Open::write()).await?;
    scene.server.restart();
    let options = scene.client.options().clone().reclaiming();
    scene.client = Client::connect(scene.server.address(), options).await?;
    let mut owner = scene.client.open_owner("a");
    let file = owner.reclaim(&scene.file, Open::write()).await?;
    assert_eq!(file.result.flags & open_result::CONFIRM, 0);
    scene.write(&scene.file, file.result.stateid).await?;
    owner.close(&file).await
}

/// RFC 7530 section 9.1.7.
#[tokio::test]
async fn a_confirm_on_a_directory_uses_up_its_seqid() -> Result<()> {
    let scene = Scene::new(0).await?;
    let (mut owner, file) = scene.open("a", "file", Open::read()).await?;
    let confirm = OpenConfirmArgs {
        stateid: file.stateid,
        seqid: owner.seqid,
    };
    assert_eq!(scene.on(&scene.dir, confirm).await.status(), Status::ISDIR);
    owner.seqid += 1;
    owner.close(&file).await
}

/// RFC 8881 section 8.2.3.
async fn only_close_minds_the_seqid_of_the_current_stateid(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let open = || {
        Op::from(
            scene
                .client
                .open_owner("a")
                .open_args(OpenClaim::Fh, Open::read()),
        )
    };
    let superseded = [
        op::put_fh(&scene.file),
        open(),
        Op::SaveFh,
        open(),
        Op::RestoreFh,
    ];
    let close = CloseArgs {
        seqid: 0,
        stateid: StateId::CURRENT,
    };
    for (last, expected) in [
        (op::read(StateId::CURRENT, 0, 1), Status::OK),
        (close.into(), Status::OLD_STATEID),
    ] {
        let ops = [&superseded[..], &[last]].concat();
        assert_eq!(scene.client.run(ops).await.status(), expected);
    }
    Ok(())
}

/// RFC 8881 section 8.2.3, and RFC 9754, whose OPEN may answer with the anonymous stateid.
#[tokio::test]
async fn a_special_stateid_is_never_the_current_one() -> Result<()> {
    let scene = Scene::new(2).await?;
    let options = ClientOptions::minor(2).with_callbacks();
    let client = Client::connect(scene.server.address(), options).await?;
    let how = Open::new(share_access::READ | share_access::WANT_OPEN_XOR_DELEGATION);
    let open = client.open_owner("a").open_args(OpenClaim::Fh, how);
    let ops = [
        op::put_fh(&scene.file),
        open.into(),
        op::read(StateId::CURRENT, 0, 1),
    ];
    assert_eq!(client.run(ops).await.status(), Status::BAD_STATEID);
    Ok(())
}

/// RFC 8881 section 2.10.6.4.
async fn no_reply_outgrows_its_session(minor: u32) -> Result<()> {
    const LIMIT: u32 = 1024;
    const RPC_HEADER: usize = 24;
    const SEQUENCE_RESULT: usize = 44;
    let size = |result: &CompoundResult| {
        let mut encoded = Writer::new();
        encoded.put(result);
        RPC_HEADER + SEQUENCE_RESULT + encoded.position()
    };
    let scene = Scene::new(minor).await?;
    scene.server.write_file("file", [0; LIMIT as usize]);
    let (mut opener, file) = scene.open("a", "file", Open::read_write()).await?;
    let mut holder = scene.client.lock_owner(vec![b'x'; 64]);
    holder
        .lock(&mut opener, &file, LockType::Write, 0, 1)
        .await?;

    let mut options = ClientOptions::minor(minor);
    options.fore_channel.max_response_size = LIMIT;
    let client = Client::connect(scene.server.address(), options).await?;
    let denied = LockTArgs {
        lock_type: LockType::Write,
        offset: 0,
        length: 1,
        owner: client.state_owner("b"),
    };
    let setattr = op::setattr(StateId::ANONYMOUS, &Default::default());
    for last in [Op::GetFh, setattr, denied.into()] {
        let mut largest = 0;
        for count in (LIMIT - 256..LIMIT).step_by(4) {
            let read = op::read(StateId::ANONYMOUS, 0, count);
            let result = client
                .compound([op::put_fh(&scene.file), read, last.clone()])
                .await?;
            largest = largest.max(size(&result));
        }
        assert_eq!(largest, LIMIT as usize, "{last:?}");
    }
    Ok(())
}

/// RFC 8881 section 14.4.
async fn names_are_not_promised_to_be_utf8(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let root = scene
        .client
        .getattr(&scene.root, &[attr::FS_CHARSET_CAP])
        .await?;
    assert_eq!(root.fs_charset_cap, Some(0x1));
    Ok(())
}

/// RFC 8881 section 18.16.3.
async fn any_wish_for_a_delegation_is_given_a_reason(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    scene.open("writer", "file", Open::write()).await?;
    let how = Open::new(share_access::READ | share_access::WANT_SIGNAL_DELEG_WHEN_RESRC_AVAIL);
    let (_, file) = scene.open("reader", "file", how).await?;
    assert!(matches!(file.result.delegation, Delegation::NoneExt(_)));
    Ok(())
}

/// RFC 7530 section 13.2 and RFC 8881 section 15.2 list no PERM for these.
#[tokio::test]
#[ignore = "needs root"]
async fn a_sticky_directory_refuses_with_access() -> Result<()> {
    for minor in 0..=2 {
        let scene = Scene::with(Setup::privileged(), minor).await?;
        scene.server.chmod("", 0o1777);
        let (user, root) = (scene.client.as_user(1234, 1234), &scene.root);
        assert_eq!(user.remove(root, "file").await.status(), Status::ACCESS);
        assert_eq!(
            user.rename(root, "file", root, "new").await.status(),
            Status::ACCESS
        );
    }
    Ok(())
}

/// RFC 8881 section 10.4.3: a holder that cannot say what the file is like has to return it.
#[tokio::test]
async fn a_holder_s_impossible_time_is_not_another_client_s_error() -> Result<()> {
    let scene = Scene::with(Setup::default().switch("--delegated-timestamps"), 2).await?;
    let options = ClientOptions::minor(2).with_callbacks();
    let holder = Client::connect(scene.server.address(), options).await?;
    let how = Open::new(share_access::BOTH | share_access::WANT_DELEG_TIMESTAMPS);
    let file = holder
        .open_owner("a")
        .open(&scene.root, "file", how)
        .await?;
    assert!(matches!(file.result.delegation, Delegation::WriteAttrs(_)));

    holder.callbacks().answer_manually(true);
    let impossible = Attributes {
        change: Some(1),
        size: Some(1),
        time_deleg_modify: Some(Time {
            seconds: 0,
            nanoseconds: u32::MAX,
        }),
        ..Attributes::default()
    };
    let answer = async {
        holder
            .callbacks()
            .next()
            .await
            .answer_attributes(&impossible.to_fattr())
    };
    let (seen, ()) = tokio::join!(scene.client.getattr(&scene.file, &[attr::SIZE]), answer);
    assert_eq!(seen.status(), Status::DELAY);
    assert!(matches!(
        holder.callbacks().next().await.op(),
        Some(CbOp::Recall(_))
    ));
    Ok(())
}

/// RFC 8881 section 10.4.2: the holder keeps its locks to itself until it is recalled.
async fn a_lock_test_recalls_a_write_delegation(minor: u32) -> Result<()> {
    let scene = Scene::new(minor).await?;
    let options = ClientOptions::minor(minor).with_callbacks();
    let holder = Client::connect(scene.server.address(), options).await?;
    let mut opener = holder.open_owner("a");
    let file = opener.open(&scene.root, "file", Open::read_write()).await?;
    assert!(matches!(file.result.delegation, Delegation::Write(_)));
    let mut locker = holder.lock_owner("a");
    assert_eq!(locker.test(&scene.file, LockType::Write, 0, 1).await?, None);

    let asker = scene.client.lock_owner("b");
    let test = || asker.test(&scene.file, LockType::Read, 0, 1);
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
        .run([op::put_fh(&scene.file), DelegReturnArgs { stateid }.into()])
        .await?;
    assert!(test().await?.is_some());
    Ok(())
}

/// RFC 8881 section 10.2.1. A holder's own OPEN for writing leaves its delegation alone.
async fn a_writer_reclaims_its_read_delegation(minor: u32) -> Result<()> {
    let mut scene = Scene::new(minor).await?;
    scene.open("a", "file", Open::read_write()).await?;
    scene.server.restart();
    let options = scene.client.options().clone().reclaiming();
    let client = Client::connect(scene.server.address(), options).await?;
    let claim = OpenClaim::Previous(DelegationType::READ);
    let file = client
        .open_owner("a")
        .open_claim(&scene.file, claim, Open::read_write())
        .await?;
    assert!(matches!(file.result.delegation, Delegation::Read(it) if it.recall));
    Ok(())
}

/// RFC 7530 section 16.16.6: ACCESS, whoever else has the file open.
#[tokio::test]
#[ignore = "needs root"]
async fn a_lack_of_permission_comes_before_a_share_conflict() -> Result<()> {
    for minor in 0..=2 {
        let scene = Scene::with(Setup::privileged(), minor).await?;
        scene.server.chmod("file", 0o600);
        scene
            .open("a", "file", Open::read().deny(share_deny::BOTH))
            .await?;
        for deny in [share_deny::NONE, share_deny::READ] {
            let mut stranger = scene
                .client
                .as_user(1234, 1234)
                .open_owner(format!("b{deny}"));
            let opened = stranger
                .open(&scene.root, "file", Open::read().deny(deny))
                .await;
            assert_eq!(opened.status(), Status::ACCESS);
        }
    }
    Ok(())
}
