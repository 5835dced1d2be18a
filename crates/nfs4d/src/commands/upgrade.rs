//! `nfs4d upgrade`.

use std::process::ExitCode;

use anyhow::Context;
use nfs4_server::WithoutControls;

use crate::arguments::WhichServer;
use crate::control::client::Answers;
use crate::control::reports::{Checked, Upgraded};
use crate::control::{Request, UNKNOWN_REQUEST};
use crate::output;

/// The exit status by which the Debian package knows that it has to restart the server.
const SERVER_TOO_OLD: u8 = 3;

pub fn run(server: &WhichServer) -> anyhow::Result<ExitCode> {
    let mut answers = Answers::to(server, &Request::Upgrade)?;
    let checked: Checked = match answers.next() {
        Err(error) if error.to_string().starts_with(UNKNOWN_REQUEST) => {
            eprintln!("nfs4d: the running server is too old to be upgraded in place; restart it");
            return Ok(SERVER_TOO_OLD.into());
        }
        checked => checked?,
    };
    for warning in &checked.warnings {
        eprintln!("nfs4d: warning: {}", WithoutControls(warning));
    }
    let Upgraded { version, program } = answers.next().context("the upgrade failed")?;
    let line = format!("Upgraded: {program} (version {version}) is serving");
    // The exit status matters more than this line.
    let _ = output::print(format!("{}\n", WithoutControls(&line)));
    Ok(ExitCode::SUCCESS)
}
