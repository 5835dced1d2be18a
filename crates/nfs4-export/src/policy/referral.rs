//! The value of `refer=`: where clients find an export that is not here.

use super::Clients;
use super::words::escape;
use crate::name::Name;
use std::fmt;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

const LONGEST_HOST_NAME: usize = 255;

/// Alternatives, in the order in which clients should try them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Referral {
    pub locations: Vec<ReferralTarget>,
}

/// A directory on other servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReferralTarget {
    /// As a client of those servers would mount it.
    pub path: PathBuf,
    /// Names and addresses as they are sent, and so without brackets.
    pub hosts: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReferralError {
    #[error(
        "`refer` needs a path and a host, as in `refer=/data@host` or `refer=/data@a+b:/copy@c`"
    )]
    Incomplete,
    #[error("`refer` needs an absolute path, without `.`, `..`, `:` or an overlong name, before its `@`, and not `{}`", .0.escape_debug())]
    Path(String),
    #[error("`refer` needs a host name or an address, and not `{}`; put `+` between hosts", .0.escape_debug())]
    Host(String),
    #[error("`refer` does not understand `{}`; put an IPv6 address in brackets, give no port, and start a further path with `:/`", .0.escape_debug())]
    Colon(String),
    #[error(
        "`refer` here would make a referral of `server:/`, and a Linux client's `mount` would hang; put it on a directory beneath the root, in an exports file, without `fsid=0`"
    )]
    AtRoot,
}

impl Referral {
    /// Reads `path@host[+host][:path@host[+host]]`, without asking the name service.
    pub(crate) fn parse(mut text: &str) -> Result<Self, ReferralError> {
        let mut locations = Vec::new();
        loop {
            let (path, rest) = text.split_once('@').ok_or(ReferralError::Incomplete)?;
            // An IPv6 address has colons too, but never one before a slash.
            let (hosts, more) = rest.split_at(rest.find(":/").unwrap_or(rest.len()));
            locations.push(ReferralTarget {
                path: parse_path(path)?,
                hosts: hosts.split('+').map(parse_host).collect::<Result<_, _>>()?,
            });
            match more.strip_prefix(':') {
                Some(more) => text = more,
                None => return Ok(Self { locations }),
            }
        }
    }
}

fn parse_path(text: &str) -> Result<PathBuf, ReferralError> {
    let names = || text.split('/').filter(|name| !name.is_empty());
    if text.is_empty() {
        Err(ReferralError::Incomplete)
    } else if text.starts_with('/')
        && !text.contains(':')
        && names().all(|name| Name::new(name.as_bytes()).is_ok())
    {
        Ok(["/"].into_iter().chain(names()).collect())
    } else {
        Err(ReferralError::Path(text.into()))
    }
}

fn parse_host(text: &str) -> Result<String, ReferralError> {
    let is_in_brackets = text.starts_with('[') && text.ends_with(']');
    match Clients::parse(text) {
        _ if text.is_empty() => Err(ReferralError::Incomplete),
        _ if text.contains(':') && !is_in_brackets => Err(ReferralError::Colon(text.into())),
        Ok(Clients::Address(address)) => Ok(address.to_string()),
        Ok(Clients::Host(host)) if text.len() <= LONGEST_HOST_NAME => Ok(host.name().into()),
        _ => Err(ReferralError::Host(text.into())),
    }
}

/// In a form that reads back the same from an exports file.
impl fmt::Display for Referral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ReferralTarget { path, hosts }) in self.locations.iter().enumerate() {
            let separator = if index == 0 { "" } else { ":" };
            write!(f, "{separator}{}", escape(path.as_os_str().as_bytes()))?;
            for (index, host) in hosts.iter().enumerate() {
                let separator = if index == 0 { '@' } else { '+' };
                match host.parse() {
                    Ok(IpAddr::V6(_)) => write!(f, "{separator}[{host}]")?,
                    _ => write!(f, "{separator}{host}")?,
                }
            }
        }
        Ok(())
    }
}

/// The attributes of an absent file system, which is on another server (RFC 8881 section 11.2).
#[derive(Debug)]
#[non_exhaustive]
pub struct AbsentFs {
    pub referral: Arc<Referral>,
    /// Where it starts, as the client sees the path.
    pub root: PathBuf,
    pub fsid: u64,
    /// Set only for the file system's root.
    pub mounted_on_fileid: Option<u64>,
}

/// Whether a handle's file system is present or absent for one client (RFC 8881 section 11.2).
#[derive(Clone, Debug)]
pub enum FsPresence {
    Present,
    Absent(Arc<AbsentFs>),
    /// The handle does not tell: ask [`crate::Exports::presence_of`] before the file is used.
    Unknown,
}

impl FsPresence {
    pub fn absent(&self) -> Option<&Arc<AbsentFs>> {
        match self {
            Self::Absent(absent) => Some(absent),
            Self::Present | Self::Unknown => None,
        }
    }
}
