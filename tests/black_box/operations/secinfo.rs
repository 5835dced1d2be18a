//! SECINFO and SECINFO_NO_NAME.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, in_every_minor, with_sessions};
use nfs4_wire::rpc::AuthFlavor;
use nfs4_wire::{
    Op, SecInfoArgs, SecInfoNoNameArgs, SecInfoNoNameResult, SecInfoResult, SecInfoStyle,
    SecurityFlavor, Status,
};

in_every_minor!(
    secinfo_offers_auth_sys_first,
    secinfo_consumes_the_handle_in_a_session,
);

with_sessions!(secinfo_no_name_knows_no_parent_of_the_root);

async fn secinfo_offers_auth_sys_first(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let reply = fixture
        .on(
            &fixture.root,
            SecInfoArgs {
                name: "file".into(),
            },
        )
        .await?;
    assert_eq!(
        reply.get::<SecInfoResult>()?.flavors[0],
        SecurityFlavor::Plain(AuthFlavor::SYS)
    );
    assert_eq!(
        fixture
            .on(
                &fixture.root,
                SecInfoArgs {
                    name: "absent".into()
                }
            )
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}

async fn secinfo_consumes_the_handle_in_a_session(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let secinfo = SecInfoArgs {
        name: "file".into(),
    };
    let expected = fixture.by_minor(Status::OK, Status::NOFILEHANDLE);
    assert_eq!(
        fixture
            .client
            .run([Op::PutRootFh, secinfo.into(), Op::GetFh])
            .await
            .status(),
        expected
    );
    Ok(())
}

async fn secinfo_no_name_knows_no_parent_of_the_root(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let ask = |style| SecInfoNoNameArgs { style };
    let reply = fixture
        .on(&fixture.root, ask(SecInfoStyle::CURRENT_FH))
        .await?;
    assert_eq!(
        reply.get::<SecInfoNoNameResult>()?.flavors[0],
        SecurityFlavor::Plain(AuthFlavor::SYS)
    );
    assert_eq!(
        fixture
            .on(&fixture.dir, ask(SecInfoStyle::PARENT))
            .await
            .status(),
        Status::OK
    );
    assert_eq!(
        fixture
            .on(&fixture.root, ask(SecInfoStyle::PARENT))
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}
