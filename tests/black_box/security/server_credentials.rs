//! The ids and capabilities of the server's own threads.

use std::fs;

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Outcome, Result};
use nfs4_tests::{Fixture, Server, Setup};
use nfs4_wire::{AccessArgs, Attributes, CreateKind, Op, StateId, Status};

use super::{content_operations, stranger};

#[tokio::test]
#[ignore = "needs root"]
async fn every_thread_has_only_the_capabilities_that_serving_needs() -> Result<()> {
    // CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, FSETID, SETGID, SETUID, MKNOD and LEASE.
    const NEEDED: &str = "00000000180000df";
    let server = Setup::privileged().start();
    let client = server.client(1).await;
    client
        .as_user(4000, 4000)
        .mkdir(&client.root().await?, "made", 0o755)
        .await?;
    for thread in fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        for set in ["CapPrm", "CapEff", "CapBnd"] {
            assert!(status.contains(&format!("{set}:\t{NEEDED}")), "{status}");
        }
        assert!(status.contains("NoNewPrivs:\t1"));
    }
    Ok(())
}

/// The ids and capabilities of each thread.
fn credentials(server: &Server) -> Vec<Vec<String>> {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let is_wanted = |line: &&str| {
        ["Uid", "Gid", "Groups", "CapEff"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    statuses
        .map(|status| status.lines().filter(is_wanted).map(String::from).collect())
        .collect()
}

#[tokio::test]
#[ignore = "needs root"]
async fn no_thread_keeps_a_callers_credentials_after_a_success_or_a_failure() -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), 2).await?;
    let own = credentials(&fixture.server).swap_remove(0);
    let stranger = stranger(&fixture.client);
    let give_away = Attributes {
        owner: Some("7".into()),
        ..Attributes::default()
    };
    let mut ops: Vec<_> = content_operations(StateId::ANONYMOUS, 2)
        .into_iter()
        .map(|(op, _)| op)
        .collect();
    ops.extend([
        op::create("new", CreateKind::Directory, op::mode(0o755)),
        op::create("new", CreateKind::Fifo, op::mode(0o644)),
        op::lookup("new"),
        op::rename("new", "other"),
        op::remove("other"),
        op::remove("absent"),
        op::setattr(StateId::ANONYMOUS, &give_away),
        AccessArgs { access: 0x3f }.into(),
        Op::LookupP,
    ]);
    let mut statuses = Vec::new();
    for mode in [0o700, 0o777] {
        for (name, file) in [("file", &fixture.file), ("dir", &fixture.dir)] {
            fixture.server.chmod(name, mode);
            for op in &ops {
                statuses.push(
                    stranger
                        .run([put_fh(file), Op::SaveFh, op.clone()])
                        .await
                        .status(),
                );
                for thread in credentials(&fixture.server) {
                    assert_eq!(thread, own, "after {op:?}");
                }
            }
        }
    }
    for seen in [
        Status::OK,
        Status::ACCESS,
        Status::PERM,
        Status::EXIST,
        Status::NOENT,
    ] {
        assert!(statuses.contains(&seen), "{seen}");
    }
    Ok(())
}
