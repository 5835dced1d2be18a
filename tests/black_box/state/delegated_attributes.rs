//! The attributes for which the holder of a write delegation is the authority.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result, op};
use nfs4_tests::{Fixture, Setup, StatefulClient, eventually, with_sessions};
use nfs4_wire::callback::CbOp;
use nfs4_wire::flags::share_access;
use nfs4_wire::{Attributes, Delegation, OpenWantBit, SetTime, StateId, Status, Time, attr};

with_sessions!(
    getattr_and_readdir_ask_the_holder,
    a_holder_that_cannot_say_is_recalled,
    times_that_were_not_asked_for_are_ignored,
);

const WANTED: &[u32] = &[attr::CHANGE, attr::SIZE];

async fn getattr_and_readdir_ask_the_holder(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let holder =
        StatefulClient::with_delegation(&fixture.server, minor, Open::read_write()).await?;
    let granted = holder.client.getattr(&fixture.file, WANTED).await?;
    holder.client.callbacks().answer_manually(true);
    let answer = async |seen: &Attributes| {
        let mut callback = holder.callback().await;
        assert!(matches!(callback.op(), Some(CbOp::GetAttr(args)) if args.handle == fixture.file));
        callback.answer_attributes(&seen.to_fattr());
    };
    let (clean, ()) = tokio::join!(
        fixture.client.getattr(&fixture.file, WANTED),
        answer(&granted)
    );
    assert_eq!(clean?, granted);

    let cached = Attributes {
        change: granted.change.map(|change| change + 1),
        size: Some(1234),
        ..Attributes::default()
    };
    let (dirty, ()) = tokio::join!(
        fixture.client.getattr(&fixture.file, WANTED),
        answer(&cached)
    );
    let dirty = dirty?;
    assert_eq!(dirty.size, cached.size);
    assert!(dirty.change > granted.change);

    let (listing, ()) = tokio::join!(
        fixture.client.readdir(&fixture.root, WANTED),
        answer(&cached)
    );
    let entry = listing?
        .into_iter()
        .find(|entry| entry.name == "file")
        .unwrap();
    assert_eq!(entry.attributes.size, cached.size);
    assert!(entry.attributes.change > dirty.change);
    Ok(())
}

async fn a_holder_that_cannot_say_is_recalled(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let holder =
        StatefulClient::with_delegation(&fixture.server, minor, Open::read_write()).await?;
    let asked = eventually("the size", async || {
        Ok(fixture.client.getattr(&fixture.file, WANTED).await.status() == Status::OK)
    });
    let returned = async {
        // Its automatic answer holds no attributes.
        assert!(matches!(
            holder.callback().await.op(),
            Some(CbOp::GetAttr(_))
        ));
        holder.recall().await;
        holder.return_delegation().await
    };
    tokio::try_join!(asked, returned).map(drop)
}

async fn times_that_were_not_asked_for_are_ignored(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let file = File::open(fixture.server.path("file")).unwrap();
    file.set_modified(UNIX_EPOCH).unwrap();
    drop(file);
    let holder =
        StatefulClient::with_delegation(&fixture.server, minor, Open::read_write()).await?;
    let granted = holder.client.getattr(&fixture.file, WANTED).await?;
    holder.client.callbacks().answer_manually(true);
    for nanoseconds in [0, u32::MAX] {
        let later = Some(Time {
            seconds: 1000,
            nanoseconds,
        });
        let seen = Attributes {
            time_deleg_access: later,
            time_deleg_modify: later,
            ..granted.clone()
        };
        let answer = async { holder.callback().await.answer_attributes(&seen.to_fattr()) };
        let (found, ()) = tokio::join!(fixture.client.getattr(&fixture.file, WANTED), answer);
        assert_eq!(found?, granted);
        assert_eq!(fixture.metadata("file").mtime(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn times_are_delegated_only_if_the_operator_asks() -> Result<()> {
    let asked = Setup::default().switch("--delegated-timestamps");
    for (setup, expected) in [(Setup::default(), false), (asked, true)] {
        let fixture = Fixture::with(setup, 2).await?;
        let offered = fixture
            .client
            .getattr(&fixture.root, &[attr::OPEN_ARGUMENTS])
            .await?;
        let wants = offered.open_arguments.unwrap().share_access_want;
        assert_eq!(wants.contains(OpenWantBit::DELEG_TIMESTAMPS.0), expected);
        let how = Open::new(share_access::BOTH | share_access::WANT_DELEG_TIMESTAMPS);
        let holder = StatefulClient::with_delegation(&fixture.server, 2, how).await?;
        let delegation = &holder.file().result.delegation;
        assert_eq!(matches!(delegation, Delegation::WriteAttrs(_)), expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_holder_moves_mtime_forward_but_not_into_the_future() -> Result<()> {
    let fixture = Fixture::with(Setup::default().switch("--delegated-timestamps"), 2).await?;
    let then = UNIX_EPOCH + Duration::from_secs(1000);
    File::open(fixture.server.path("file"))
        .unwrap()
        .set_modified(then)
        .unwrap();
    let how = Open::new(share_access::BOTH | share_access::WANT_DELEG_TIMESTAMPS);
    let holder = StatefulClient::with_delegation(&fixture.server, 2, how).await?;
    assert!(matches!(
        holder.file().result.delegation,
        Delegation::WriteAttrs(_)
    ));
    let report = async |stateid, seconds| {
        let times = Attributes {
            time_deleg_modify: Some(Time {
                seconds,
                nanoseconds: 0,
            }),
            ..Attributes::default()
        };
        let ops = [op::put_fh(&fixture.file), op::setattr(stateid, &times)];
        (
            holder.client.run(ops).await.status(),
            fixture.metadata("file").mtime(),
        )
    };
    assert_eq!(report(holder.delegation(), 2000).await, (Status::OK, 2000));
    assert_eq!(report(holder.delegation(), 1500).await, (Status::OK, 2000));
    assert_eq!(
        report(StateId::ANONYMOUS, 3000).await,
        (Status::BAD_STATEID, 2000)
    );
    let (_, clamped) = report(holder.delegation(), 1 << 40).await;
    assert!((3000..=UNIX_EPOCH.elapsed().unwrap().as_secs() as i64).contains(&clamped));
    Ok(())
}

#[tokio::test]
async fn an_mtime_that_the_holder_has_set_stays() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    let holder = StatefulClient::with_delegation(&fixture.server, 1, Open::read_write()).await?;
    let granted = holder.client.getattr(&fixture.file, WANTED).await?;
    let then = Attributes {
        time_modify_set: Some(SetTime::ClientTime(Time {
            seconds: 1000,
            nanoseconds: 0,
        })),
        ..Attributes::default()
    };
    holder.client.setattr(&fixture.file, &then).await?;
    let present = holder.client.getattr(&fixture.file, WANTED).await?;
    holder.client.callbacks().answer_manually(true);
    let report = async |change, size| {
        let seen = Attributes {
            change,
            size,
            ..Attributes::default()
        };
        let answer = async { holder.callback().await.answer_attributes(&seen.to_fattr()) };
        let (found, ()) = tokio::join!(fixture.client.getattr(&fixture.file, WANTED), answer);
        found.map(|found| (found.change, fixture.metadata("file").mtime()))
    };
    assert_eq!(report(present.change, present.size).await?.1, 1000);
    assert_eq!(report(granted.change, present.size).await?.1, 1000);
    // The holder may have overwritten bytes since, so others must drop what they have cached.
    let (change, mtime) = report(Some(1), present.size).await?;
    assert!(change > present.change && mtime == 1000);
    assert!(report(Some(1), Some(1234)).await?.1 > 1000);
    Ok(())
}

/// RFC 8881 section 10.4.3: a holder that cannot say what the file is like has to return it.
#[tokio::test]
async fn a_holder_s_impossible_time_is_not_another_client_s_error() -> Result<()> {
    let fixture = Fixture::with(Setup::default().switch("--delegated-timestamps"), 2).await?;
    let options = ClientOptions::minor(2).with_callbacks();
    let holder = Client::connect(fixture.server.address(), options).await?;
    let how = Open::new(share_access::BOTH | share_access::WANT_DELEG_TIMESTAMPS);
    let file = holder
        .open_owner("a")
        .open(&fixture.root, "file", how)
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
    let (seen, ()) = tokio::join!(fixture.client.getattr(&fixture.file, &[attr::SIZE]), answer);
    assert_eq!(seen.status(), Status::DELAY);
    assert!(matches!(
        holder.callbacks().next().await.op(),
        Some(CbOp::Recall(_))
    ));
    Ok(())
}
