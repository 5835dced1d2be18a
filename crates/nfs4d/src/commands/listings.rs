//! `nfs4d status`, `clients`, `opens`, `locks` and `delegations`.

use nfs4_server::WithoutControls;
use nfs4_server::admin::TypedPath;
use nfs4_server::admin::report::{Awaited, Client, Summary};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::holdings;
use crate::arguments::{FilteredListing, Listing};
use crate::config::addresses;
use crate::control::reports::{GroupStatus, Status};
use crate::control::{Request, client};
use crate::output;
use crate::output::columns::{self, or_dash};

/// `status` names no more awaited clients than this, except in JSON.
const MOST_AWAITED_SHOWN: usize = 20;

fn list<T: Serialize + DeserializeOwned>(
    arguments: &Listing,
    request: Request,
    render: impl FnOnce(T) -> String,
) -> anyhow::Result<()> {
    let report = client::ask(&arguments.server, &request)?;
    if arguments.json {
        return output::print_json(&report);
    }
    output::print(render(report))
}

fn list_filtered<T: Serialize + DeserializeOwned>(
    arguments: &FilteredListing,
    request: Request,
    render: impl FnOnce(T) -> String,
) -> anyhow::Result<()> {
    let request = match &arguments.path {
        Some(path) => Request::Beneath(TypedPath::new(path)?, Box::new(request)),
        None => request,
    };
    list(&arguments.listing, request, render)
}

pub fn status(arguments: &Listing) -> anyhow::Result<()> {
    list(arguments, Request::Status, |status| {
        let (version, group, server) = match status {
            Status::Serving { server, group } => {
                (server.version.clone(), group, server_facts(*server))
            }
            Status::NotServing {
                version,
                pid,
                group,
            } => (version, Some(group), vec![("pid", pid.to_string())]),
        };
        let facts = group.into_iter().flat_map(group_facts).chain(server);
        let rows = facts.map(|(name, value)| [name.into(), value]);
        columns::render(["nfs4d", &version], rows)
    })
}

fn group_facts(it: GroupStatus) -> Vec<(&'static str, String)> {
    let facts = [
        ("group", it.name),
        ("role", it.role),
        ("served by", or_dash(it.serving)),
    ];
    (facts.into_iter())
        .chain(it.standbys.into_iter().map(|host| ("standby", host)))
        .chain(it.trouble.map(|trouble| ("trouble", trouble)))
        .map(|(name, value)| (name, WithoutControls(&value).to_string()))
        .collect()
}

fn server_facts(it: Summary) -> Vec<(&'static str, String)> {
    let (days, seconds) = (it.uptime_seconds / 86_400, it.uptime_seconds % 86_400);
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    let uptime = format!("{days} d {hours:02}:{minutes:02}:{seconds:02}");
    let addresses = [&[it.address], it.addresses.get(1..).unwrap_or_default()].concat();
    let facts = [
        ("pid", it.pid.to_string()),
        ("address", addresses::list(&addresses)),
        ("uptime", uptime),
        ("lease", format!("{} s", it.lease_seconds)),
        ("grace", if it.grace { "yes" } else { "no" }.into()),
        ("connections", it.connections.to_string()),
        ("clients", it.clients.to_string()),
        ("sessions", it.sessions.to_string()),
        ("opens", it.opens.to_string()),
        ("lock stateids", it.lock_stateids.to_string()),
        ("delegations", it.delegations.to_string()),
        ("descriptors", it.descriptors.to_string()),
        ("unwritten", format!("{} bytes", it.unwritten_bytes)),
    ];
    let exports = it.exports.into_iter().map(|path| ("export", path));
    let awaited = awaited_lines(&it.awaited).map(|line| ("awaited", line));
    let problems = (it.problems.iter()).map(|it| (it.state.name(), it.to_string()));
    facts
        .into_iter()
        .chain(exports)
        .chain(problems)
        .chain(awaited)
        .collect()
}

fn awaited_lines(all: &[Awaited]) -> impl Iterator<Item = String> {
    let line = |it: &Awaited| {
        let state = if it.absent { "absent" } else { "reclaiming" };
        let (id, address, seconds) = (&it.id, or_dash(it.address), it.seconds_left);
        format!("{id} at {address}, {state}, {seconds} s left: {}", it.name)
    };
    let (shown, rest) = all.split_at(all.len().min(MOST_AWAITED_SHOWN));
    let rest = (!rest.is_empty()).then(|| format!("{} more; see `nfs4d clients`", rest.len()));
    shown.iter().map(line).chain(rest)
}

pub fn clients(arguments: &FilteredListing) -> anyhow::Result<()> {
    let headings = [
        "CLIENT", "ADDRESS", "LEASE", "SILENT", "SESSIONS", "OPENS", "LOCK-IDS", "DELEGS", "NAME",
    ];
    let row = |it: Client| {
        // One word, so that the columns stay where scripts expect them.
        let lease = match it.seconds_left {
            Some(seconds) if it.absent => format!("awaited:{seconds}s"),
            Some(seconds) => format!("reclaiming:{seconds}s"),
            None if it.lapsed => "lapsed".into(),
            None => "live".into(),
        };
        [
            it.id,
            or_dash(it.address),
            lease,
            format!("{}s", it.silent_seconds),
            it.sessions.to_string(),
            it.opens.to_string(),
            it.lock_stateids.to_string(),
            it.delegations.to_string(),
            it.name,
        ]
    };
    list_filtered(arguments, Request::Clients, |all: Vec<_>| {
        columns::render(headings, all.into_iter().map(row))
    })
}

pub fn opens(arguments: &FilteredListing) -> anyhow::Result<()> {
    list_filtered(arguments, Request::Opens, holdings::opens)
}

pub fn locks(arguments: &FilteredListing) -> anyhow::Result<()> {
    list_filtered(arguments, Request::Locks, holdings::locks)
}

pub fn delegations(arguments: &FilteredListing) -> anyhow::Result<()> {
    list_filtered(arguments, Request::Delegations, holdings::delegations)
}
