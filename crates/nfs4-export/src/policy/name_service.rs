//! Questions to the system's name service. Each call waits for it. "No such name" is an answer,
//! and so is `Ok`; an error means that there was none.

use crate::sys;
use dns_lookup::{AddrInfo, AddrInfoHints, LookupError};
use nix::errno::Errno;
use std::ffi::CString;
use std::io;
use std::net::IpAddr;

#[derive(Debug, thiserror::Error)]
#[error("the name service gives no answer for {subject} ({cause})")]
pub struct NoAnswer {
    subject: String,
    cause: io::Error,
}

impl NoAnswer {
    pub fn new(subject: impl ToString, cause: impl Into<io::Error>) -> Self {
        Self {
            subject: subject.to_string(),
            cause: cause.into(),
        }
    }
}

/// The addresses of a name: all of them, or those of the same family as `like`.
pub(super) fn addresses(name: &str, like: Option<IpAddr>) -> Result<Vec<IpAddr>, NoAnswer> {
    let hints = AddrInfoHints {
        address: match like {
            None => libc::AF_UNSPEC,
            Some(IpAddr::V4(_)) => libc::AF_INET,
            Some(IpAddr::V6(_)) => libc::AF_INET6,
        },
        socktype: libc::SOCK_STREAM,
        ..AddrInfoHints::default()
    };
    let ip_of = |found: AddrInfo| found.sockaddr.ip().to_canonical();
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => Ok(found.flatten().map(ip_of).collect()),
        Err(error) if is_no_such_name(&error) => Ok(Vec::new()),
        Err(error) => Err(NoAnswer::new(format_args!("`{name}`"), error)),
    }
}

/// The name of an address, in lower case. The owner of an address chooses its reverse name, so the name
/// must resolve back to the address.
pub(super) fn confirmed_name(address: IpAddr) -> Result<Option<String>, NoAnswer> {
    match dns_lookup::getnameinfo(&(address, 0).into(), libc::NI_NAMEREQD) {
        Ok((name, _)) => Ok(leads_to(&name, address)?.then(|| name.to_ascii_lowercase())),
        Err(error) if is_no_such_name(&error) => Ok(None),
        Err(error) => Err(NoAnswer::new(address, error)),
    }
}

pub(crate) fn leads_to(name: &str, address: IpAddr) -> Result<bool, NoAnswer> {
    Ok(addresses(name, Some(address))?.contains(&address))
}

fn is_no_such_name(error: &LookupError) -> bool {
    use dns_lookup::LookupErrorKind::{NoData, NoName};
    /// glibc's code for a name that has no address of the wanted family.
    const EAI_ADDRFAMILY: i32 = -9;
    matches!(error.kind(), NoName | NoData) || error.error_num() == EAI_ADDRFAMILY
}

/// `innetgr` says "no" to a failure too, so a "no" counts only if the netgroup can be read or is
/// known not to exist.
pub(crate) fn is_in_netgroup(netgroup: &str, host: &str) -> Result<bool, NoAnswer> {
    let (Ok(group), Ok(host)) = (CString::new(netgroup), CString::new(host)) else {
        return Ok(false);
    };
    let failed = |errno| NoAnswer::new(format_args!("`@{netgroup}`"), errno);
    match noting_outage(|| sys::is_in_netgroup(&group, &host)) {
        (true, _) => Ok(true),
        (false, Some(errno)) => Err(failed(errno)),
        (false, None) => match sys::finds_netgroup(&group) {
            // The source may have come back between the two calls.
            Ok(()) => Ok(sys::is_in_netgroup(&group, &host)),
            Err(Errno::UnknownErrno | Errno::ESRCH) => Ok(false),
            Err(errno) => Err(failed(errno)),
        },
    }
}

/// Makes a call that cannot report a failed name source, and gives the `errno` that such a source left
/// behind. Sources that work leave other values, such as ENOENT.
pub fn noting_outage<T>(call: impl FnOnce() -> T) -> (T, Option<Errno>) {
    use Errno::*;
    Errno::clear();
    let outcome = call();
    let errno = Errno::last();
    let is_outage = matches!(errno, EAGAIN | EIO | EMFILE | ENFILE | ENOMEM | ETIMEDOUT)
        || matches!(errno, ECONNREFUSED | ECONNRESET | EHOSTDOWN | EHOSTUNREACH)
        || matches!(errno, ENETDOWN | ENETUNREACH);
    (outcome, is_outage.then_some(errno))
}
