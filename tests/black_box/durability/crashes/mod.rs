//! Kills, power cuts and planned stops at random moments of a mixed workload, checked against the
//! replies that clients got.
//!
//! The export and the state directory share one disk. The seed fixes each client's choices and the
//! plan of the crashes, but not how the clients interleave.

mod expected_files;
mod locker;
mod rounds;
mod workload;
mod writer;

use std::cell::Cell;
use std::fs;

use nfs4_client::Result;
use nfs4_tests::{FileSystem, Setup, sized};
use nfs4_wire::Status;

use rounds::Ending::{self, Kill, KillInStop, PowerCut, PowerCutInStop, Stop};
use rounds::{CrashTest, Workload};
use workload::Fault;
pub use workload::Outcomes;
#[cfg(feature = "etcd")]
pub use workload::{WorkloadClient, retry_while_delayed};

/// Each kind of crash comes during a planned stop, and soon after the start that follows one.
const CYCLE: [Ending; 9] = [
    Kill,
    Stop,
    Kill,
    KillInStop,
    PowerCut,
    Stop,
    Stop,
    PowerCut,
    PowerCutInStop,
];

/// How many rounds a control gets to show its fault.
const CONTROL_ROUNDS: usize = 60;

fn has_all_run(outcomes: &Outcomes) -> bool {
    let counts = [&outcomes.grants, &outcomes.denials, &outcomes.reclaims].map(Cell::get);
    // Early grants are too rare for the short form.
    !counts.contains(&0) && sized(true, outcomes.early_grants.get() > 0)
}

/// Expects no fault in these rounds, and prints their figures.
async fn run(title: &str, test: &mut CrashTest, endings: &[Ending]) {
    // A few rounds may all end while no lock is held.
    for (round, &ending) in endings.iter().cycle().enumerate() {
        if round >= endings.len() && has_all_run(&test.outcomes) {
            break;
        }
        assert!(
            round < endings.len() + CONTROL_ROUNDS,
            "part of the workload did not run"
        );
        test.round(ending).await;
        assert_eq!(*test.outcomes.faults.borrow(), [], "{:?}", test.endings);
    }
    let rounds = |ending| test.endings.iter().filter(|it| **it == ending).count();
    let rounds = [Kill, PowerCut, Stop, KillInStop, PowerCutInStop].map(|it| (it, rounds(it)));
    let outcomes = &test.outcomes;
    println!(
        "{title}: {rounds:?}, {} stops cut short; {} changes answered, {} cut short; {} locks \
         granted ({} while a holder was away), {} denied, {} reclaimed",
        test.stops_cut_short,
        outcomes.changes.get(),
        outcomes.unanswered.get(),
        outcomes.grants.get(),
        outcomes.early_grants.get(),
        outcomes.denials.get(),
        outcomes.reclaims.get(),
    );
}

async fn nothing_answered_is_lost(file_system: FileSystem) -> Result<()> {
    let mut test = CrashTest::new(file_system, Setup::privileged(), Workload::Mixed).await?;
    let endings = CYCLE.repeat(sized(1, 25));
    run(&format!("{file_system:?}"), &mut test, &endings).await;
    assert!(test.outcomes.changes.get() > 0 && test.outcomes.unanswered.get() > 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn nothing_answered_is_lost_on_ext4() -> Result<()> {
    nothing_answered_is_lost(FileSystem::Ext4).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn nothing_answered_is_lost_on_xfs() -> Result<()> {
    nothing_answered_is_lost(FileSystem::Xfs).await
}

/// A 4.0 client cannot say that it has reclaimed all, so each crash holds up locks for a lease.
#[tokio::test]
#[ignore = "needs root"]
async fn no_lock_is_lost_or_shared_with_4_0_clients() -> Result<()> {
    let (setup, lockers) = (Setup::privileged().lease(10), &[0, 0, 1, 2]);
    let mut test = CrashTest::new(FileSystem::Ext4, setup, Workload::Lockers(lockers)).await?;
    let endings = sized(vec![Stop; 4], CYCLE.repeat(4));
    run("With 4.0", &mut test, &endings).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_check_finds_what_an_async_export_loses() -> Result<()> {
    for file_system in [FileSystem::Ext4, FileSystem::Xfs] {
        let setup = Setup::privileged().options("async");
        let mut test = CrashTest::new(file_system, setup, Workload::Mixed).await?;
        let is_loss = |fault: &Fault| matches!(fault, Fault::LostChange(_));
        for _ in 0..CONTROL_ROUNDS {
            if !test.found(is_loss) {
                test.round(PowerCut).await;
            }
        }
        assert!(test.found(is_loss), "{file_system:?}");
    }
    Ok(())
}

fn is_double(fault: &Fault) -> bool {
    matches!(fault, Fault::HeldTwice(..))
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_check_finds_a_lock_held_twice_once_the_client_records_are_lost() -> Result<()> {
    let mut test = CrashTest::new(FileSystem::Ext4, Setup::privileged(), Workload::Mixed).await?;
    for _ in 0..CONTROL_ROUNDS {
        if !test.found(is_double) {
            test.round(Kill).await;
            fs::remove_file(test.server.setup.state_dir.join("clients.redb")).unwrap();
        }
    }
    assert!(test.found(is_double));
    assert!(test.found(|fault| *fault == Fault::ReclaimRefused(Status::NO_GRACE)));
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_check_finds_a_lock_held_twice_once_a_planned_stop_is_trusted_again() -> Result<()> {
    let lockers = Workload::Lockers(&[1, 2, 1, 2]);
    let mut test = CrashTest::new(FileSystem::Ext4, Setup::privileged(), lockers).await?;
    // Every client must be on the record, or its reclaim would be refused for that reason.
    while test.outcomes.grants.get() < 200 {
        test.round(Stop).await;
    }
    let paths = ["clients.redb", "planned-stop"].map(|it| test.server.setup.state_dir.join(it));
    let at_the_stop = paths.map(|path| (fs::read(&path).unwrap(), path));
    for _ in 0..CONTROL_ROUNDS {
        if !test.found(is_double) {
            for (bytes, path) in &at_the_stop {
                fs::write(path, bytes).unwrap();
            }
            test.round(Kill).await;
        }
    }
    assert!(test.found(is_double));
    Ok(())
}
