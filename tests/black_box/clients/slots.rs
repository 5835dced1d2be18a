//! SEQUENCE: slots, the reply cache and a session's limits.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Reply, Result, op};
use nfs4_tests::{Fixture, with_sessions};
use nfs4_wire::{
    ChannelAttrs, CompoundResult, CreateKind, LockTArgs, LockType, Op, SequenceArgs, Stability,
    StateId, Status, Writer,
};

with_sessions!(
    a_retry_is_answered_from_the_cache,
    a_failure_is_cached_too,
    an_uncached_request_does_not_run_twice,
    another_request_or_user_is_a_false_retry,
    a_misordered_request_leaves_the_slot_alone,
    a_slot_beyond_the_table_is_bad,
    an_unknown_session_is_bad,
    sequence_comes_first,
    too_many_operations_are_refused,
    too_large_a_request_is_refused,
    too_large_a_reply_is_refused,
    too_large_a_reply_for_the_cache_is_refused,
    more_connections_join_by_sequence_alone,
    no_reply_outgrows_its_session,
);

/// The first request on a slot that the client itself leaves alone.
fn first_use(client: &Client) -> SequenceArgs {
    SequenceArgs {
        session_id: client.session().unwrap().id(),
        sequence_id: 1,
        slot: 1,
        highest_slot: 1,
        cache_this: true,
    }
}

async fn send(client: &Client, sequence: SequenceArgs, ops: &[Op]) -> Result<Reply> {
    Reply::check(
        client
            .bare_compound([&[sequence.into()], ops].concat())
            .await?,
    )
}

fn mkdir(name: &str) -> [Op; 2] {
    [
        Op::PutRootFh,
        op::create(name, CreateKind::Directory, op::mode(0o755)),
    ]
}

async fn limited(fixture: &Fixture, limit: fn(&mut ChannelAttrs)) -> Result<Client> {
    let mut options = ClientOptions::minor(fixture.client.minor());
    limit(&mut options.fore_channel);
    Client::connect(fixture.server.address(), options).await
}

async fn a_retry_is_answered_from_the_cache(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let sequence = first_use(&fixture.client);
    let first = send(&fixture.client, sequence, &mkdir("new")).await?;
    std::fs::remove_dir(fixture.server.path("new")).unwrap();
    assert_eq!(
        send(&fixture.client.reconnect().await?, sequence, &mkdir("new")).await?,
        first
    );
    assert!(!fixture.exists("new"));
    Ok(())
}

async fn a_failure_is_cached_too(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let sequence = first_use(&fixture.client);
    assert_eq!(
        send(&fixture.client, sequence, &mkdir("dir"))
            .await
            .status(),
        Status::EXIST
    );
    std::fs::remove_dir(fixture.server.path("dir")).unwrap();
    assert_eq!(
        send(&fixture.client, sequence, &mkdir("dir"))
            .await
            .status(),
        Status::EXIST
    );
    Ok(())
}

async fn an_uncached_request_does_not_run_twice(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let sequence = SequenceArgs {
        cache_this: false,
        ..first_use(&fixture.client)
    };
    send(&fixture.client, sequence, &mkdir("new")).await?;
    std::fs::remove_dir(fixture.server.path("new")).unwrap();
    assert_eq!(
        send(&fixture.client, sequence, &mkdir("new"))
            .await
            .status(),
        Status::RETRY_UNCACHED_REP
    );
    assert!(!fixture.exists("new"));
    Ok(())
}

async fn another_request_or_user_is_a_false_retry(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let sequence = first_use(&fixture.client);
    send(&fixture.client, sequence, &mkdir("one")).await?;
    assert_eq!(
        send(&fixture.client, sequence, &mkdir("two"))
            .await
            .status(),
        Status::SEQ_FALSE_RETRY
    );
    assert_eq!(
        send(&fixture.client.as_user(1234, 1234), sequence, &mkdir("one"))
            .await
            .status(),
        Status::SEQ_FALSE_RETRY
    );
    Ok(())
}

async fn a_misordered_request_leaves_the_slot_alone(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let numbered = |sequence_id| SequenceArgs {
        sequence_id,
        ..first_use(&fixture.client)
    };
    for (number, expected) in [
        (2, Status::SEQ_MISORDERED),
        (1, Status::OK),
        (2, Status::OK),
        (1, Status::SEQ_MISORDERED),
        (4, Status::SEQ_MISORDERED),
        (3, Status::OK),
    ] {
        assert_eq!(
            send(&fixture.client, numbered(number), &[]).await.status(),
            expected,
            "{number}"
        );
    }
    Ok(())
}

async fn a_slot_beyond_the_table_is_bad(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let slot = fixture
        .client
        .session()
        .unwrap()
        .create_session
        .fore_channel
        .max_requests;
    assert_eq!(
        send(
            &fixture.client,
            SequenceArgs {
                slot,
                highest_slot: slot,
                ..first_use(&fixture.client)
            },
            &[]
        )
        .await
        .status(),
        Status::BADSLOT
    );
    Ok(())
}

async fn an_unknown_session_is_bad(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        send(
            &fixture.client,
            SequenceArgs {
                session_id: [7; 16],
                ..first_use(&fixture.client)
            },
            &[]
        )
        .await
        .status(),
        Status::BADSESSION
    );
    Ok(())
}

async fn sequence_comes_first(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .run([first_use(&fixture.client).into()])
            .await
            .status(),
        Status::SEQUENCE_POS
    );
    assert_eq!(
        fixture.client.bare_compound([Op::PutRootFh]).await?.status,
        Status::OP_NOT_IN_SESSION
    );
    Ok(())
}

async fn too_many_operations_are_refused(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let client = limited(&fixture, |channel| channel.max_operations = 4).await?;
    assert_eq!(
        client.run(vec![Op::PutRootFh; 3]).await.status(),
        Status::OK
    );
    assert_eq!(
        client.run(vec![Op::PutRootFh; 4]).await.status(),
        Status::TOO_MANY_OPS
    );
    Ok(())
}

async fn too_large_a_request_is_refused(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let client = limited(&fixture, |channel| channel.max_request_size = 4096).await?;
    assert_eq!(
        client
            .write(
                &fixture.file,
                StateId::ANONYMOUS,
                0,
                vec![0; 4096],
                Stability::Unstable
            )
            .await
            .status(),
        Status::REQ_TOO_BIG
    );
    assert_eq!(fixture.contents("file"), Fixture::TEXT);
    Ok(())
}

async fn too_large_a_reply_is_refused(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let client = limited(&fixture, |channel| channel.max_response_size = 2048).await?;
    assert_eq!(
        client
            .run([vec![Op::PutRootFh], vec![Op::GetFh; 60]].concat())
            .await
            .status(),
        Status::REP_TOO_BIG
    );
    Ok(())
}

async fn too_large_a_reply_for_the_cache_is_refused(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let client = limited(&fixture, |channel| channel.max_response_size_cached = 1024).await?;
    let ops = [vec![Op::PutRootFh], vec![Op::GetFh; 60]].concat();
    assert_eq!(
        send(&client, first_use(&client), &ops).await.status(),
        Status::REP_TOO_BIG_TO_CACHE
    );
    assert_eq!(client.run(ops).await.status(), Status::OK);
    Ok(())
}

async fn more_connections_join_by_sequence_alone(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let client = Client::connect(
        fixture.server.address(),
        ClientOptions {
            connections: 4,
            ..ClientOptions::minor(minor)
        },
    )
    .await?;
    let mut requests = tokio::task::JoinSet::new();
    for n in 0..100 {
        let (client, dir) = (client.clone(), fixture.dir.clone());
        requests.spawn(async move {
            client
                .create_file(&dir, n.to_string(), 0o644)
                .await
                .unwrap()
        });
    }
    requests.join_all().await;
    assert_eq!(fixture.server.path("dir").read_dir().unwrap().count(), 100);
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
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("file", [0; LIMIT as usize]);
    let (mut opener, file) = fixture.open("a", "file", Open::read_write()).await?;
    let mut holder = fixture.client.lock_owner(vec![b'x'; 64]);
    holder
        .lock(&mut opener, &file, LockType::Write, 0, 1)
        .await?;

    let mut options = ClientOptions::minor(minor);
    options.fore_channel.max_response_size = LIMIT;
    let client = Client::connect(fixture.server.address(), options).await?;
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
                .compound([op::put_fh(&fixture.file), read, last.clone()])
                .await?;
            largest = largest.max(size(&result));
        }
        assert_eq!(largest, LIMIT as usize, "{last:?}");
    }
    Ok(())
}
