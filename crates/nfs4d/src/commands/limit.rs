//! `nfs4d limit`.

use anyhow::Context;
use nfs4_server::WithoutControls;
use nfs4_server::admin::TypedPath;
use nfs4_server::admin::rate_limits::{ChangedLimit, LimitChange, Limited, NewRate, RateLimit};
use nix::unistd::User;

use crate::arguments::{Limit, Listing};
use crate::control::{Request, client};
use crate::output::{self, columns};

pub fn run(arguments: Limit) -> anyhow::Result<()> {
    let limited = match (arguments.user, arguments.client, arguments.export) {
        (Some(user), ..) => Limited::User(uid(&user)?),
        (_, Some(client), _) => Limited::Client(client),
        (.., Some(path)) => Limited::Export(TypedPath::new(&path)?),
        _ => return list(&arguments.listing),
    };
    let unnamed = match arguments.remove {
        true => NewRate::None,
        false => NewRate::Unchanged,
    };
    let change = LimitChange {
        limited,
        bytes: arguments.bytes.unwrap_or(unnamed),
        operations: arguments.operations.unwrap_or(unnamed),
    };
    let changed: ChangedLimit =
        client::ask(&arguments.listing.server, &Request::ChangeLimit(change))?;
    if let Some(cause) = &changed.unsaved {
        eprintln!(
            "nfs4d: warning: this lasts only until the server stops: {}",
            WithoutControls(cause)
        );
    }
    match arguments.listing.json {
        true => output::print_json(&changed.limit),
        false => output::print(format!("From now on {}\n", changed.limit)),
    }
}

fn uid(user: &str) -> anyhow::Result<u32> {
    let by_name = || Some(User::from_name(user).ok()??.uid.as_raw());
    let uid = user.parse().ok().or_else(by_name);
    uid.with_context(|| format!("`{user}` is neither a uid nor a user of this machine"))
}

fn list(arguments: &Listing) -> anyhow::Result<()> {
    let limits: Vec<RateLimit> = client::ask(&arguments.server, &Request::Limits)?;
    if arguments.json {
        return output::print_json(&limits);
    }
    let rows = limits.iter().map(|limit| {
        let [bytes, operations] = limit.rates().map(columns::or_dash);
        let source = match (&limit.export, &limit.clients) {
            (Some(export), Some(clients)) => {
                format!("the options of {export} for {}", WithoutControls(clients))
            }
            _ => "nfs4d limit".into(),
        };
        [limit.subject(), bytes, operations, source]
    });
    output::print(columns::render(
        ["LIMITED", "BYTES/S", "OPERATIONS/S", "SET BY"],
        rows,
    ))
}
