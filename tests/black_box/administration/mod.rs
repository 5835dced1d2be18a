//! The command line, the commands for a running server, monitoring, limits, upgrades and systemd.

mod command_line;
mod commands;
mod evict;
mod first_run;
mod limits;
mod listening;
mod listings;
mod log;
mod monitoring;
mod problems;
mod release;
mod service_manager;
mod shutdown;
mod state_directory;
mod top;
mod upgrade;

use std::fs;
use std::path::Path;

use nfs4_client::{Client, Result, op};
use nfs4_tests::{nfs4d, run_to_exit};
use nfs4_wire::{FileHandle, GetDirDelegationArgs, GetDirDelegationResult, StateId, attr};
use serde_json::Value;

/// Gets a delegation of a directory for a 4.1 client that takes callbacks, if the server grants one.
async fn delegate_directory(client: &Client, directory: &FileHandle) -> Result<Option<StateId>> {
    client.getattr(directory, &[attr::CHANGE]).await?;
    let ops = [
        op::put_fh(directory),
        GetDirDelegationArgs::default().into(),
    ];
    Ok(match client.run(ops).await?.get()? {
        GetDirDelegationResult::Granted(it) => Some(it.stateid),
        GetDirDelegationResult::Unavailable(_) => None,
    })
}

/// One field of each row of a listing.
fn column(rows: &Value, field: &str) -> Vec<Value> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}

fn id(client: &Client) -> String {
    format!("{:016x}", client.client_id())
}

/// Runs `nfs4d serve` in `home`, and expects one line that holds each of `phrases`.
#[track_caller]
fn assert_refused_in(home: &Path, arguments: &[&str], phrases: &[&str]) {
    let mut command = nfs4d();
    command.current_dir(home).arg("serve").args(arguments);
    for (flag, value) in [("--listen", "127.0.0.1:0"), ("--state-dir", "state")] {
        if !arguments.contains(&flag) {
            command.args([flag, value]);
        }
    }
    let output = run_to_exit(&mut command);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
        "{output:?}"
    );
    assert!(
        message.starts_with("nfs4d: ") && message.lines().count() == 1,
        "{message}"
    );
    assert!(
        phrases.iter().all(|phrase| message.contains(phrase)),
        "{message}"
    );
}

#[track_caller]
fn assert_refused(arguments: &[&str], phrases: &[&str]) {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("export")).unwrap();
    fs::write(home.path().join("file"), "").unwrap();
    assert_refused_in(home.path(), arguments, phrases);
}
