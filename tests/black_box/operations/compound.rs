//! The rules of COMPOUND itself, and operations that cannot be decoded.

use nfs4_client::{Client, Connection, Open, Outcome, Result, op};
use nfs4_tests::rpc::encoded;
use nfs4_tests::rpc::null_call;
use nfs4_tests::{Fixture, Server, Setup, in_every_minor, sized, with_sessions};
use nfs4_wire::rpc::{CallHeader, Credential};
use nfs4_wire::{
    Bitmap, CompoundArgs, CompoundResult, CreateKind, Fattr, Op, OpCode, OpenClaim, PROC_COMPOUND,
    ReadDirArgs, Stability, StateId, Status, Writer, attr,
};

in_every_minor!(
    an_empty_compound_succeeds,
    nothing_runs_after_a_failure,
    an_operation_of_no_or_a_later_version_is_illegal,
    a_length_beyond_the_record_is_badxdr,
    fewer_operations_than_claimed_are_badxdr,
    attribute_values_must_match_their_bitmap,
    damaged_operations_are_answered,
);

with_sessions!(
    an_operation_that_is_not_offered_is_notsupp,
    set_ssv_without_an_ssv_is_inval,
);

/// Sends any bytes as the operations of a COMPOUND, after SEQUENCE if there is a session.
async fn send_operations(client: &Client, count: u32, bytes: &[u8]) -> Result<CompoundResult> {
    let connection = client.connection();
    let header = CallHeader {
        xid: connection.next_xid(),
        procedure: PROC_COMPOUND,
        credential: client.credential().clone(),
        ..null_call()
    };
    let mut slot = match client.session() {
        Some(session) => Some(session.take_slot().await?),
        None => None,
    };
    let mut call = Writer::new();
    call.put(&header);
    call.put_opaque(b"");
    call.put(&client.minor());
    call.put(&(count + u32::from(slot.is_some())));
    if let Some(slot) = &mut slot {
        call.put(&Op::Sequence(slot.sequence(false)));
        slot.advance();
    }
    call.put_fixed(bytes);
    let reply = connection.expect_reply(header.xid);
    connection.send_record(call.into_bytes());
    reply.compound().await
}

async fn failure_of(client: &Client, count: u32, words: &[u32]) -> Result<(OpCode, Status)> {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
    let result = send_operations(client, count, &bytes).await?;
    Ok((result.failure().expect("a failure").opcode, result.status))
}

#[tokio::test]
async fn an_unknown_minor_version_gets_its_tag_and_no_results() -> Result<()> {
    let server = Server::start();
    let connection = Connection::connect(server.address()).await?;
    let args = CompoundArgs {
        tag: "tag".into(),
        minor: 3,
        ops: vec![Op::PutRootFh],
    };
    let expected = CompoundResult {
        status: Status::MINOR_VERS_MISMATCH,
        tag: "tag".into(),
        results: Vec::new(),
    };
    assert_eq!(
        connection.compound(&Credential::None, &args).await?,
        expected
    );
    Ok(())
}

async fn an_empty_compound_succeeds(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let result = fixture.client.bare_compound([]).await?;
    assert_eq!((result.status, result.results.len()), (Status::OK, 0));
    Ok(())
}

async fn nothing_runs_after_a_failure(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let ops = [Op::PutRootFh, op::remove("absent"), op::remove("file")];
    let result = fixture.client.compound(ops).await?;
    assert_eq!((result.status, result.results.len()), (Status::NOENT, 2));
    assert!(fixture.exists("file"));
    Ok(())
}

async fn an_operation_of_no_or_a_later_version_is_illegal(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let next = [
        OpCode::BACKCHANNEL_CTL.0,
        OpCode::ALLOCATE.0,
        OpCode::LAST.0 + 1,
    ][minor as usize];
    for opcode in [0, 2, next, OpCode::ILLEGAL.0, u32::MAX] {
        assert_eq!(
            failure_of(&fixture.client, 1, &[opcode]).await?,
            (OpCode::ILLEGAL, Status::OP_ILLEGAL),
            "{opcode}"
        );
    }
    Ok(())
}

async fn an_operation_that_is_not_offered_is_notsupp(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for opcode in [
        OpCode::WANT_DELEGATION,
        OpCode::LAYOUTGET,
        OpCode::GETDEVICEINFO,
    ] {
        let words = [&[OpCode::PUTROOTFH.0, opcode.0][..], &[0; 16]].concat();
        assert_eq!(
            failure_of(&fixture.client, 2, &words).await?,
            (opcode, Status::NOTSUPP)
        );
    }
    Ok(())
}

async fn set_ssv_without_an_ssv_is_inval(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let failure = failure_of(&fixture.client, 1, &[OpCode::SET_SSV.0, 0, 0]).await?;
    assert_eq!(failure, (OpCode::SET_SSV, Status::INVAL));
    Ok(())
}

async fn a_length_beyond_the_record_is_badxdr(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let words = [OpCode::PUTROOTFH.0, OpCode::LOOKUP.0, u32::MAX];
    assert_eq!(
        failure_of(&fixture.client, 2, &words).await?,
        (OpCode::LOOKUP, Status::BADXDR)
    );
    Ok(())
}

async fn fewer_operations_than_claimed_are_badxdr(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        failure_of(&fixture.client, 2, &[OpCode::PUTROOTFH.0])
            .await?
            .1,
        Status::BADXDR
    );
    Ok(())
}

async fn attribute_values_must_match_their_bitmap(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for length in [0, 8] {
        let attrs = Fattr {
            bitmap: Bitmap::of(&[attr::MODE]),
            values: vec![0; length].into(),
        };
        assert_eq!(
            fixture
                .client
                .create(&fixture.root, "new", CreateKind::Directory, attrs)
                .await
                .status(),
            Status::BADXDR
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_endless_compound_is_resource() -> Result<()> {
    let fixture = Fixture::new(0).await?;
    assert_eq!(
        fixture
            .client
            .run(vec![Op::PutRootFh; 10_000])
            .await
            .status(),
        Status::RESOURCE
    );
    Ok(())
}

async fn damaged_operations_are_answered(minor: u32) -> Result<()> {
    let fixture = Fixture::with(Setup::default().options("async"), minor).await?;
    let open = fixture.client.open_owner("a").open_args(
        OpenClaim::Null("new".into()),
        Open::read_write().create(0o644),
    );
    let list = ReadDirArgs {
        cookie: 0,
        verifier: [0; 8],
        dir_count: 512,
        max_count: 512,
        request: Bitmap::of(&[attr::SIZE]),
    };
    let samples = [
        [Op::PutRootFh, open.into()],
        [Op::PutRootFh, list.into()],
        [
            Op::PutRootFh,
            op::create("made", CreateKind::Symlink("file".into()), op::mode(0o777)),
        ],
        [
            op::put_fh(&fixture.file),
            op::read(StateId::ANONYMOUS, 1, 4),
        ],
        [
            op::put_fh(&fixture.file),
            op::write(StateId::ANONYMOUS, 1, "text", Stability::Unstable),
        ],
        [
            op::put_fh(&fixture.file),
            op::getattr(&[attr::SIZE, attr::OWNER]),
        ],
        [op::put_fh(&fixture.file), op::commit()],
    ];
    let mut random = fastrand::Rng::with_seed(minor.into());
    for [first, second] in samples.iter().cycle().take(sized(700, 14_000)) {
        let mut damaged = encoded(second);
        let at = random.usize(..damaged.len());
        damaged[at] = [0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)];
        let result = send_operations(
            &fixture.client,
            2,
            &[encoded(first), damaged.clone()].concat(),
        )
        .await?;
        assert_ne!(result.status, Status::SERVERFAULT, "{damaged:x?}");
    }
    Ok(())
}
