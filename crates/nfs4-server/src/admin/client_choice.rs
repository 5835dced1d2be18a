//! Which client an administrator means by a name, a part of one, or an address.

use std::net::IpAddr;

use super::report::Client;

const MOST_CANDIDATES_SHOWN: usize = 20;

/// The best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Exact,
    HostName,
    HostNameWithoutDomain,
    Part,
}

pub(super) fn fit(wanted: &str, client: &Client) -> Option<Fit> {
    if client.name == wanted {
        return Some(Fit::Exact);
    }
    // 10.0.0.1 must not stand for 10.0.0.17, nor for a client of the server at that address.
    if let Ok(address) = wanted.trim().parse::<IpAddr>() {
        return (client.address == Some(address.to_canonical())).then_some(Fit::Exact);
    }
    let (wanted, name) = (
        wanted.trim().to_lowercase(),
        own_part(&client.name).to_lowercase(),
    );
    let words = || name.split([' ', '/']);
    if words().any(|word| word == wanted) {
        Some(Fit::HostName)
    } else if words().any(|word| word.split('.').next() == Some(&wanted)) {
        Some(Fit::HostNameWithoutDomain)
    } else {
        name.contains(&wanted).then_some(Fit::Part)
    }
}

/// Leaves out what many clients' names share. Linux sends `Linux NFSv4.2 [UNIQUIFIER/]HOST`, and in
/// 4.0 adds a slash and the server's address, which older kernels follow with the protocol.
fn own_part(name: &str) -> &str {
    let versioned = name.strip_prefix("Linux NFSv4.");
    let Some((_, own)) = versioned.and_then(|it| it.split_once(' ')) else {
        return name;
    };
    let is_address = |text: &str| {
        let address = text.split([' ', '%']).next();
        address.is_some_and(|it| it.parse::<IpAddr>().is_ok())
    };
    match own.rsplit_once('/') {
        Some((host, last)) if is_address(last) => host,
        _ => own,
    }
}

/// On one line.
pub(super) fn describe<'a>(mut candidates: impl Iterator<Item = &'a Client>) -> String {
    let describe = |it: &Client| match it.address {
        Some(address) => format!("{} ({}, at {address})", it.id, it.name),
        None => format!("{} ({})", it.id, it.name),
    };
    let mut shown = Vec::from_iter(
        candidates
            .by_ref()
            .take(MOST_CANDIDATES_SHOWN)
            .map(describe),
    );
    match candidates.count() {
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(", ")
}
