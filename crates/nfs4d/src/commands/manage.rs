//! `nfs4d evict`, `handover` and `reload`.

use std::process::ExitCode;

use nfs4_server::WithoutControls;
use nfs4_server::admin::report::Client;

use crate::arguments::{Evict, Reload, WhichServer};
use crate::control::reports::Reloaded;
use crate::control::{Request, client};
use crate::output;

/// The exit status of a partial reload. 1 means that nothing changed, and 2 a wrong argument.
const SOME_EXPORTS_SKIPPED: u8 = 3;

pub fn evict(arguments: Evict) -> anyhow::Result<()> {
    let client: Client = client::ask(&arguments.server, &Request::Evict(arguments.client))?;
    output::print(format!("Evicted {} ({})\n", client.id, client.name))
}

pub fn handover(server: &WhichServer) -> anyhow::Result<()> {
    let host: String = client::ask(server, &Request::Handover)?;
    output::print(format!("Handed over to {}\n", WithoutControls(&host)))
}

pub fn reload(arguments: &Reload) -> anyhow::Result<ExitCode> {
    let reloaded: Reloaded = client::ask(&arguments.server, &Request::Reload)?;
    for warning in &reloaded.warnings {
        eprintln!("nfs4d: warning: {}", WithoutControls(warning));
    }
    for error in &reloaded.skipped {
        eprintln!("nfs4d: {}", WithoutControls(error));
    }
    let (served, skipped) = (reloaded.served, reloaded.skipped.len());
    // The exit status matters more than this line.
    let _ = output::print(format!("Reloaded: {served} served, {skipped} skipped\n"));
    Ok(match skipped == 0 || arguments.allow_skipped {
        true => ExitCode::SUCCESS,
        false => SOME_EXPORTS_SKIPPED.into(),
    })
}
