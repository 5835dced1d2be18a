//! Listing and changing the rate limits.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use nfs4_export::policy::{Rate, RateError, RateScope, Unit};
use serde::{Deserialize, Serialize};

use super::{Admin, PathError, TypedPath, show_path};
use crate::rate_limits::{Rates, Subject};
use crate::runtime::escape::WithoutControls;

/// Whose limit to change, as an administrator has named them.
#[derive(Serialize, Deserialize)]
pub enum Limited {
    User(u32),
    /// An address, or whatever names a client to [`Admin::evict`].
    Client(String),
    Export(TypedPath),
}

/// A limit as it is to be.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum NewRate {
    Unchanged,
    None,
    PerSecond(u64),
}

#[derive(Serialize, Deserialize)]
pub struct LimitChange {
    pub limited: Limited,
    pub bytes: NewRate,
    pub operations: NewRate,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RateLimit {
    /// `user`, `client` or `export`. Without a `uid` or an `address`, each has this limit.
    pub by: String,
    pub uid: Option<u32>,
    pub address: Option<IpAddr>,
    pub export: Option<String>,
    /// For a limit among an export's options, the clients of its rule.
    pub clients: Option<String>,
    pub bytes_per_second: Option<u64>,
    pub operations_per_second: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct ChangedLimit {
    pub limit: RateLimit,
    /// Why the change lasts only until the server stops.
    pub unsaved: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RateLimitError {
    #[error(transparent)]
    Rate(#[from] RateError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("{0} is not an export's own directory; see `nfs4d status`")]
    NotAnExport(String),
    #[error("`{}` is no address, and does not name exactly one client; see `nfs4d clients`", WithoutControls(.0))]
    NotAClient(String),
    #[error(
        "`nfs4d limit` has set no limit for {0}; those in an export's options end with a reload"
    )]
    NotLimited(String),
}

impl Admin {
    /// Those that were set at run time, and then those of the exports' options.
    pub fn rate_limits(&self) -> Vec<RateLimit> {
        let set = self.service.rate_limiter().limits();
        let mut all = Vec::from_iter(set.iter().map(|(subject, rates)| describe(subject, *rates)));
        for export in self.backend().exports.served() {
            for rule in &export.spec.rules {
                let mut by_scope = BTreeMap::<RateScope, Rates>::new();
                for (scope, rate) in rule.rate_limits.iter() {
                    let rates = by_scope.entry(scope).or_default();
                    rate.inspect(|it| rates[it.unit() as usize] = Some(*it));
                }
                all.extend(by_scope.into_iter().map(|(scope, rates)| {
                    let (by, uid) = match scope {
                        RateScope::EachUser => ("user", None),
                        RateScope::User(uid) => ("user", Some(uid)),
                        RateScope::EachClient => ("client", None),
                        RateScope::Export => ("export", None),
                    };
                    RateLimit {
                        uid,
                        export: Some(show_path(&export.spec.path)),
                        clients: Some(rule.clients.to_string()),
                        ..RateLimit::new(by, rates)
                    }
                }));
            }
        }
        all
    }

    /// After an error nothing has changed.
    pub fn change_rate_limit(&self, change: &LimitChange) -> Result<ChangedLimit, RateLimitError> {
        let mut changes = Vec::new();
        for (unit, new) in [
            (Unit::Bytes, change.bytes),
            (Unit::Operations, change.operations),
        ] {
            match new {
                NewRate::Unchanged => {}
                NewRate::None => changes.push((unit, None)),
                NewRate::PerSecond(rate) => changes.push((unit, Some(Rate::new(unit, rate)?))),
            }
        }
        let (subject, limiter) = (
            self.find_limited(&change.limited)?,
            self.service.rate_limiter(),
        );
        let present = || {
            limiter
                .limits()
                .into_iter()
                .find(|it| it.0 == subject)
                .map(|it| it.1)
        };
        if present().is_none() && changes.iter().all(|(_, rate)| rate.is_none()) {
            return Err(RateLimitError::NotLimited(
                describe(&subject, Rates::default()).subject(),
            ));
        }
        let unsaved = limiter
            .change(subject.clone(), &changes)
            .err()
            .map(|it| it.to_string());
        let limit = describe(&subject, present().unwrap_or_default());
        tracing::info!("{limit}");
        Ok(ChangedLimit { limit, unsaved })
    }

    fn find_limited(&self, limited: &Limited) -> Result<Subject, RateLimitError> {
        Ok(match limited {
            Limited::User(uid) => Subject::User(*uid),
            Limited::Client(text) => {
                let address = text.parse().ok().or_else(|| self.address_of(text));
                Subject::Client(
                    address
                        .ok_or_else(|| RateLimitError::NotAClient(text.clone()))?
                        .to_canonical(),
                )
            }
            Limited::Export(typed) => Subject::Export(self.export_at(typed)?.into()),
        })
    }

    fn export_at(&self, typed: &TypedPath) -> Result<PathBuf, RateLimitError> {
        // A limit can be ended after its export has gone.
        let written = PathBuf::from_iter(typed.as_path());
        let as_written = Subject::Export(written.clone().into());
        if self
            .service
            .rate_limiter()
            .limits()
            .iter()
            .any(|it| it.0 == as_written)
        {
            return Ok(written);
        }
        let path = self.filter(typed)?.path().to_owned();
        match self
            .backend()
            .exports
            .served()
            .iter()
            .any(|it| it.spec.path == path)
        {
            true => Ok(path),
            false => Err(RateLimitError::NotAnExport(show_path(&path))),
        }
    }
}

fn describe(subject: &Subject, rates: Rates) -> RateLimit {
    match subject {
        Subject::User(uid) => RateLimit {
            uid: Some(*uid),
            ..RateLimit::new("user", rates)
        },
        Subject::Client(address) => RateLimit {
            address: Some(*address),
            ..RateLimit::new("client", rates)
        },
        Subject::Export(path) => RateLimit {
            export: Some(show_path(path.as_ref())),
            ..RateLimit::new("export", rates)
        },
    }
}

impl RateLimit {
    fn new(by: &str, rates: Rates) -> Self {
        let [bytes_per_second, operations_per_second] = rates.map(|it| it.map(Rate::per_second));
        Self {
            by: by.into(),
            bytes_per_second,
            operations_per_second,
            ..Self::default()
        }
    }

    /// Such as `user 1000`, or `each client`.
    pub fn subject(&self) -> String {
        match (self.uid, self.address, &self.export) {
            (Some(uid), ..) => format!("user {uid}"),
            (_, Some(address), _) => format!("client {address}"),
            (.., Some(path)) if self.by == "export" => format!("export {path}"),
            _ => format!("each {}", self.by),
        }
    }

    /// The bytes and the operations a second.
    pub fn rates(&self) -> [Option<Rate>; 2] {
        let rate = |unit, number: Option<u64>| Rate::new(unit, number?).ok();
        [
            rate(Unit::Bytes, self.bytes_per_second),
            rate(Unit::Operations, self.operations_per_second),
        ]
    }
}

impl std::fmt::Display for RateLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is ", self.subject())?;
        match self.rates() {
            [None, None] => write!(f, "no longer limited"),
            [Some(bytes), None] => write!(f, "limited to {bytes} bytes a second"),
            [None, Some(operations)] => write!(f, "limited to {operations} operations a second"),
            [Some(bytes), Some(operations)] => write!(
                f,
                "limited to {bytes} bytes and {operations} operations a second"
            ),
        }
    }
}
