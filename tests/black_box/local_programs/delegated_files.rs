//! No local program fails because of a delegation, though many open files with `O_NONBLOCK`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::thread::{self, JoinHandle};

use nfs4_client::{ClientOptions, Open, Result};
use nfs4_tests::{Fixture, Setup, StatefulClient, eventually, run};
use nfs4_wire::callback::CbOp;
use nfs4_wire::flags::{open_result, share_access};
use nfs4_wire::{LockType, Stability};
use nix::libc;

async fn serve(setup: Setup) -> Result<Fixture> {
    let setup = Setup {
        force_delegations: false,
        ..setup
    };
    Fixture::with(setup, 2).await
}

async fn holder(fixture: &Fixture, name: &str, how: Open) -> Result<StatefulClient> {
    fixture.server.write_file(name, Fixture::TEXT);
    let options = ClientOptions::minor(2).with_callbacks();
    let mut holder = StatefulClient::connect(&fixture.server, options).await?;
    holder.obtain_delegation(name, how).await?;
    holder.close().await?;
    Ok(holder)
}

fn open_locally(fixture: &Fixture, name: &str, write: bool) -> JoinHandle<io::Result<String>> {
    let path = fixture.server.path(name);
    thread::spawn(move || {
        let (mut options, mut text) = (File::options(), String::new());
        let options = options.read(true).write(write);
        let mut file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
        file.read_to_string(&mut text).map(|_| text)
    })
}

async fn outcome<T>(program: JoinHandle<io::Result<T>>) -> T {
    let has_ended = async || Ok(program.is_finished());
    eventually("the local program", has_ended).await.unwrap();
    program.join().unwrap().unwrap()
}

/// Writes files as Linux does, and backs them up locally. Gives how many were delegated.
async fn back_up_new_files(fixture: &Fixture) -> Result<usize> {
    let options = ClientOptions::minor(2).with_callbacks();
    let mut writer = StatefulClient::connect(&fixture.server, options).await?;
    let how = Open::new(share_access::WRITE | share_access::WANT_OPEN_XOR_DELEGATION);
    let (client, mut delegated) = (writer.client.clone(), 0);
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        let opening = writer
            .opener
            .open(&fixture.root, name, how.clone().create(0o666));
        let file = opening.await?;
        let delegation = file.result.delegation.stateid();
        let stateid = delegation.unwrap_or(file.stateid);
        let written = client.write(&file.handle, stateid, 0, "kept", Stability::FileSync);
        written.await?;
        match delegation {
            Some(_) => assert_ne!(file.result.flags & open_result::NO_OPEN_STATEID, 0),
            None => writer.opener.close(&file).await?,
        }
        delegated += usize::from(delegation.is_some());
    }
    let script = r#"tar -cf - "$@" | tar -xOf -"#;
    let mut tar = Command::new("sh");
    tar.args(["-c", script, "sh"]).args(names);
    tar.current_dir(fixture.server.path(""));
    let tar = thread::spawn(move || tar.output());
    for _ in 0..delegated {
        let callback = writer.callback().await;
        let Some(CbOp::Recall(recall)) = callback.op() else {
            panic!("expected CB_RECALL, not {callback:?}");
        };
        (client.return_delegation(&recall.handle, recall.stateid)).await?;
    }
    let output = outcome(tar).await;
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(output.stdout, "kept".repeat(names.len()).as_bytes());
    Ok(delegated)
}

#[tokio::test]
#[ignore = "needs root"]
async fn tar_waits_for_each_recall() -> Result<()> {
    let fixture = serve(Setup::privileged()).await?;
    assert_eq!(back_up_new_files(&fixture).await?, 5);
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_make_tar_wait_delegates_nothing() -> Result<()> {
    let fixture = serve(Setup::unprivileged()).await?;
    fixture.server.wait_for_log("--force-delegations");
    assert_eq!(back_up_new_files(&fixture).await?, 0);
    let options = ClientOptions::minor(2).with_callbacks();
    let mut reader = StatefulClient::connect(&fixture.server, options).await?;
    reader.open(Open::read()).await?;
    assert_eq!(reader.file().result.delegation.stateid(), None);
    outcome(open_locally(&fixture, "file", true)).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_conflicting_open_waits_and_holds_up_no_other_file() -> Result<()> {
    let fixture = serve(Setup::privileged()).await?;
    let mut waiting = Vec::new();
    let conflicts = [
        (Open::read_write(), false),
        (Open::read_write(), true),
        (Open::read(), true),
    ];
    for (number, (how, write)) in conflicts.into_iter().enumerate() {
        let name = number.to_string();
        let holder = holder(&fixture, &name, how).await?;
        let programs = [(); 3].map(|()| open_locally(&fixture, &name, write));
        holder.recall().await;
        waiting.push((holder, programs));
    }
    let reader = holder(&fixture, "read", Open::read()).await?;
    outcome(open_locally(&fixture, "read", false)).await;
    assert!(reader.client.callbacks().try_next().is_none());
    let writer = open_locally(&fixture, "read", true);
    reader.recall().await;
    reader.return_delegation().await?;
    outcome(writer).await;

    for (holder, programs) in waiting.into_iter().rev() {
        assert!(!programs.iter().any(JoinHandle::is_finished));
        holder.return_delegation().await?;
        for program in programs {
            assert_eq!(outcome(program).await, Fixture::TEXT);
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_truncate_waits_and_holds_up_no_other_file() -> Result<()> {
    let fixture = serve(Setup::privileged()).await?;
    let slow = holder(&fixture, "slow", Open::read_write()).await?;
    let _reader = holder(&fixture, "read", Open::read()).await?;
    let path = fixture.server.path("slow");
    let truncate = thread::spawn(move || Ok(nix::unistd::truncate(&path, 2)?));
    slow.recall().await;
    assert!(!truncate.is_finished());
    let program = open_locally(&fixture, "slow", false);
    outcome(truncate).await;
    outcome(open_locally(&fixture, "read", false)).await;
    assert!(!program.is_finished());
    slow.return_delegation().await?;
    assert_eq!(outcome(program).await, "01");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_waiting_open_succeeds_when_the_server_ends() -> Result<()> {
    for is_killed in [false, true] {
        let mut fixture = serve(Setup::privileged()).await?;
        let mut waiting = Vec::new();
        for (name, how) in [("written", Open::read_write()), ("read", Open::read())] {
            let holder = holder(&fixture, name, how).await?;
            let program = open_locally(&fixture, name, true);
            holder.recall().await;
            waiting.push((holder, program));
        }
        match is_killed {
            true => fixture.server.kill(),
            false => assert!(fixture.server.stop().success()),
        }
        for (_holder, program) in waiting {
            assert_eq!(outcome(program).await, Fixture::TEXT);
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_open_succeeds_while_the_server_has_no_descriptor_left() -> Result<()> {
    let fixture = serve(Setup::privileged()).await?;
    let holder = holder(&fixture, "file", Open::read_write()).await?;
    let pid = fixture.server.pid();
    let is_free = |it: &u32| fs::symlink_metadata(format!("/proc/{pid}/fd/{it}")).is_err();
    let limit = (0..).find(is_free).unwrap();
    run(Command::new("prlimit").args([format!("--pid={pid}"), format!("--nofile={limit}:")]));
    let program = open_locally(&fixture, "file", false);
    holder.recall().await;
    holder.return_delegation().await?;
    assert_eq!(outcome(program).await, Fixture::TEXT);
    Ok(())
}

#[tokio::test]
async fn a_lapsed_client_s_lock_fails_no_open() -> Result<()> {
    for setup in [Setup::default(), Setup::unprivileged()] {
        let fixture = serve(setup.lease(1)).await?;
        let mut locker = StatefulClient::with_open_file(&fixture.server, 2).await?;
        locker.lock(LockType::Write, 0, 1).await?;
        locker.stop_renewing();
        fixture.server.wait_for_lease_expiry().await;
        outcome(open_locally(&fixture, "file", false)).await;
    }
    Ok(())
}
