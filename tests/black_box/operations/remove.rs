//! REMOVE.

use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, in_every_minor};
use nfs4_wire::Status;

in_every_minor!(
    remove_takes_any_type,
    remove_of_a_missing_name_is_noent,
    remove_spares_a_directory_with_entries,
);

async fn remove_takes_any_type(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    for name in ["link", "file", "dir", "fifo"] {
        assert!(fixture.exists(name));
        fixture.client.remove(&fixture.root, name).await?;
        assert!(!fixture.exists(name));
    }
    Ok(())
}

async fn remove_of_a_missing_name_is_noent(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    assert_eq!(
        fixture
            .client
            .remove(&fixture.root, "absent")
            .await
            .status(),
        Status::NOENT
    );
    Ok(())
}

async fn remove_spares_a_directory_with_entries(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    fixture.server.write_file("dir/inner", "");
    assert_eq!(
        fixture.client.remove(&fixture.root, "dir").await.status(),
        Status::NOTEMPTY
    );
    Ok(())
}
