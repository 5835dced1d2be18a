//! `nfs4d release`.

use std::process::ExitCode;

use nfs4_server::admin::TypedPath;
use nfs4_server::admin::report::{ReleaseOutcome, Released};

use super::holdings::{self, show_file};
use crate::arguments::Release;
use crate::control::{Request, client};
use crate::output::columns::{self, or_dash};
use crate::output::{self, StdoutClosed};

const IN_USE: u8 = 3;
const UNFINISHED: u8 = 4;

pub fn run(arguments: &Release) -> anyhow::Result<ExitCode> {
    let request = Request::Release(TypedPath::new(&arguments.path)?, arguments.timeout);
    let released: Released = client::ask(&arguments.listing.server, &request)?;
    let status = match released.outcome {
        ReleaseOutcome::Free => ExitCode::SUCCESS,
        ReleaseOutcome::InUse => IN_USE.into(),
        ReleaseOutcome::Unfinished => UNFINISHED.into(),
    };
    let printed = match arguments.listing.json {
        true => output::print_json(&released),
        false => output::print(describe(released)),
    };
    match printed {
        // A reader that leaves early must not turn the status into success.
        Err(error) if !error.is::<StdoutClosed>() => Err(error),
        _ => Ok(status),
    }
}

fn describe(it: Released) -> String {
    let verdict = match it.outcome {
        ReleaseOutcome::Free => "is released, and nothing there is held",
        ReleaseOutcome::InUse => "is flushed, and still in use",
        ReleaseOutcome::Unfinished => "is not released",
    };
    let mut text = format!(
        "{} {verdict}. Delegations recalled: {}\n",
        it.path, it.recalled
    );
    for client in it.expired {
        text += &format!(
            "Expired the silent client {} ({})\n",
            client.id, client.name
        );
    }
    for client in it.lapsed {
        text += &format!(
            "The lease of {} ({}) has lapsed; `nfs4d evict` frees what it holds\n",
            client.id, client.name
        );
    }
    if it.awaited != 0 {
        let count = it.awaited;
        text += &format!("Clients that may still reclaim files: {count}; see `nfs4d status`\n");
    }
    text += &section("Failures", it.failures, lines);
    text += &section(
        "Delegations that have not been returned",
        it.delegations,
        holdings::delegations,
    );
    text += &section("Opens", it.opens, holdings::opens);
    text += &section("Locks", it.locks, holdings::locks);
    text += &section("Running copies", it.copies, |all| {
        let rows = all.into_iter().map(|it| {
            [
                it.client,
                or_dash(it.address),
                show_file(it.source),
                show_file(it.target),
            ]
        });
        columns::render(["CLIENT", "ADDRESS", "SOURCE", "TARGET"], rows)
    });
    text + &section("The server's own files", it.server_files, lines)
}

fn section<T>(title: &str, rows: Vec<T>, render: impl FnOnce(Vec<T>) -> String) -> String {
    match rows.is_empty() {
        true => String::new(),
        false => format!("\n{title}:\n{}", render(rows)),
    }
}

fn lines(all: Vec<String>) -> String {
    all.join("\n") + "\n"
}
