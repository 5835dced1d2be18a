//! Extended attributes (RFC 8276).

use bytes::Bytes;
use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, Setup};
use nfs4_wire::flags::access;
use nfs4_wire::*;

fn set(name: impl Into<Bytes>, value: impl Into<Bytes>, option: SetXattrOption) -> Op {
    SetXattrArgs {
        option,
        name: name.into(),
        value: value.into(),
    }
    .into()
}

fn get(name: &'static str) -> Op {
    GetXattrArgs { name: name.into() }.into()
}

fn remove(name: impl Into<Bytes>) -> Op {
    RemoveXattrArgs { name: name.into() }.into()
}

#[tokio::test]
async fn a_value_is_set_read_and_removed() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let attributes = fixture
        .client
        .getattr(&fixture.root, &[attr::XATTR_SUPPORT])
        .await?;
    assert_eq!(attributes.xattr_support, Some(true));
    for file in [&fixture.file, &fixture.dir] {
        let reply = fixture
            .on(file, set("key", "value", SetXattrOption::CREATE))
            .await?;
        let first = reply.get::<SetXattrResult>()?.change_info;
        assert_eq!(
            fixture
                .on(file, get("key"))
                .await?
                .get::<GetXattrResult>()?
                .value,
            "value"
        );
        let second = fixture
            .on(file, remove("key"))
            .await?
            .get::<RemoveXattrResult>()?
            .change_info;
        assert!(first.before < first.after && second.before < second.after);
        assert_eq!(first.after, second.before);
        assert_eq!(fixture.on(file, get("key")).await.status(), Status::NOXATTR);
    }
    Ok(())
}

#[tokio::test]
async fn bad_requests_have_their_own_statuses() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let either = SetXattrOption::EITHER;
    fixture.on(&fixture.file, set("key", "", either)).await?;
    for (op, status) in [
        (set("key", "", SetXattrOption::CREATE), Status::EXIST),
        (set("absent", "", SetXattrOption::REPLACE), Status::NOXATTR),
        (set("key", "", SetXattrOption(3)), Status::INVAL),
        (set("", "", either), Status::INVAL),
        (set("a\0b", "", either), Status::INVAL),
        (set("k".repeat(251), "", either), Status::NAMETOOLONG),
        (set("key", vec![0; 65537], either), Status::XATTR2BIG),
        (remove("absent"), Status::NOXATTR),
        (
            ListXattrsArgs {
                cookie: 0,
                max_count: 23,
            }
            .into(),
            Status::TOOSMALL,
        ),
    ] {
        assert_eq!(fixture.on(&fixture.file, op).await.status(), status);
    }
    // It must not reach the directory that the link points at.
    assert_eq!(
        fixture
            .on(&fixture.link, set("key", "", either))
            .await
            .status(),
        Status::PERM
    );
    Ok(())
}

#[tokio::test]
async fn a_listing_skips_nothing_while_keys_are_removed() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let keys = ["a", "b", "c", "d", "e"];
    for key in keys {
        fixture
            .on(&fixture.file, set(key, "", SetXattrOption::EITHER))
            .await?;
    }
    let (mut listed, mut cookie, mut eof) = (Vec::new(), 0, false);
    while !eof {
        let reply = fixture
            .on(
                &fixture.file,
                ListXattrsArgs {
                    cookie,
                    max_count: 32,
                },
            )
            .await?;
        let page: &ListXattrsResult = reply.get()?;
        assert!((1..=2).contains(&page.names.len()));
        for name in &page.names {
            fixture.on(&fixture.file, remove(name.clone())).await?;
            listed.push(name.clone());
        }
        (cookie, eof) = (page.cookie, page.eof);
    }
    listed.sort();
    assert_eq!(listed, keys);
    Ok(())
}

#[tokio::test]
async fn a_read_only_export_grants_no_change() -> Result<()> {
    let fixture = Fixture::with(Setup::default().options("ro"), 2).await?;
    let all = access::XAREAD | access::XAWRITE | access::XALIST;
    let answer = fixture.client.access(&fixture.file, all).await?;
    assert_eq!(
        (answer.supported, answer.access),
        (all, all - access::XAWRITE)
    );
    let older = fixture.server.client(1).await;
    assert_eq!(older.access(&fixture.file, all).await?.supported, 0);
    for op in [set("key", "", SetXattrOption::EITHER), remove("key")] {
        assert_eq!(fixture.on(&fixture.dir, op).await.status(), Status::ROFS);
    }
    Ok(())
}
