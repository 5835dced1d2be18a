//! The options that limit bytes and operations a second, such as `user_bytes=10M`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use bytesize::{ByteSize, GIB, KIB, MIB};

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Bytes,
    Operations,
}

/// Bytes or operations a second, within the range of its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate {
    unit: Unit,
    per_second: u64,
}

/// Whose requests are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RateScope {
    EachUser,
    User(u32),
    EachClient,
    Export,
}

/// The limits of one rule. `None` exempts a user from the limit on each user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RateLimits(BTreeMap<(RateScope, Unit), Option<Rate>>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RateError {
    #[error("write bytes a second from 16K to 100G, as in `10M`, or `none`")]
    Bytes,
    #[error("write operations a second from 1 to 10000000, or `none`")]
    Operations,
    #[error("write a numeric uid before the colon, as in `user_bytes=1000:10M`")]
    Uid,
}

pub(super) const OPTIONS: [&str; 6] = [
    "user_bytes",
    "user_ops",
    "client_bytes",
    "client_ops",
    "export_bytes",
    "export_ops",
];

/// Below this, one WRITE would take longer than clients wait for a reply.
const BYTES: RangeInclusive<u64> = 16 * KIB..=100 * GIB;
const OPERATIONS: RangeInclusive<u64> = 1..=10_000_000;

impl Rate {
    pub fn new(unit: Unit, per_second: u64) -> Result<Self, RateError> {
        match unit {
            Unit::Bytes if !BYTES.contains(&per_second) => Err(RateError::Bytes),
            Unit::Operations if !OPERATIONS.contains(&per_second) => Err(RateError::Operations),
            _ => Ok(Self { unit, per_second }),
        }
    }

    /// Gives `None` for `none`. As for `dd`, `10M` is 10 MiB and `10MB` is ten million bytes.
    pub fn parse(unit: Unit, text: &str) -> Result<Option<Self>, RateError> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        let text = text.strip_suffix("/s").unwrap_or(text);
        let per_second = match unit {
            Unit::Bytes => bytes(text).ok_or(RateError::Bytes)?,
            Unit::Operations => text.parse().map_err(|_| RateError::Operations)?,
        };
        Self::new(unit, per_second).map(Some)
    }

    pub fn unit(self) -> Unit {
        self.unit
    }

    pub fn per_second(self) -> u64 {
        self.per_second
    }
}

fn bytes(text: &str) -> Option<u64> {
    let may_mean_bits = ["Kb", "Mb", "Gb"].iter().any(|it| text.ends_with(it));
    let is_binary = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G']);
    let size = format!("{text}{}", if is_binary { "iB" } else { "" }).parse::<ByteSize>();
    size.ok().filter(|_| !may_mean_bits).map(|it| it.as_u64())
}

/// Reads back exactly.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |(size, _): &(u64, _)| {
            self.unit == Unit::Bytes && self.per_second.is_multiple_of(*size)
        };
        let (size, suffix) = [(GIB, "G"), (MIB, "M"), (KIB, "K")]
            .into_iter()
            .find(fits)
            .unwrap_or((1, ""));
        write!(f, "{}{suffix}", self.per_second / size)
    }
}

impl RateLimits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of_user(&self, uid: u32, unit: Unit) -> Option<Rate> {
        let own = self.0.get(&(RateScope::User(uid), unit));
        *own.or(self.0.get(&(RateScope::EachUser, unit)))?
    }

    pub fn of_each_client(&self, unit: Unit) -> Option<Rate> {
        *self.0.get(&(RateScope::EachClient, unit))?
    }

    pub fn of_export(&self, unit: Unit) -> Option<Rate> {
        *self.0.get(&(RateScope::Export, unit))?
    }

    /// `name` is one of [`OPTIONS`].
    pub(super) fn assign(&mut self, name: &str, value: &str) -> Result<(), RateError> {
        let (scope, value) = match (name.split('_').next(), value.split_once(':')) {
            (Some("user"), Some((uid, value))) => (
                RateScope::User(uid.parse().map_err(|_| RateError::Uid)?),
                value,
            ),
            (Some("user"), None) => (RateScope::EachUser, value),
            (Some("client"), _) => (RateScope::EachClient, value),
            _ => (RateScope::Export, value),
        };
        let unit = match name.ends_with("_bytes") {
            true => Unit::Bytes,
            false => Unit::Operations,
        };
        match (Rate::parse(unit, value)?, scope) {
            (rate @ Some(_), _) | (rate, RateScope::User(_)) => self.0.insert((scope, unit), rate),
            (None, _) => self.0.remove(&(scope, unit)),
        };
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (RateScope, Option<Rate>)> {
        self.0.iter().map(|(&(scope, _), &rate)| (scope, rate))
    }

    /// The options, as they are written.
    pub fn options(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(&(scope, unit), rate)| {
            let unit = match unit {
                Unit::Bytes => "bytes",
                Unit::Operations => "ops",
            };
            let rate = rate.map_or("none".into(), |it| it.to_string());
            match scope {
                RateScope::EachUser => format!("user_{unit}={rate}"),
                RateScope::User(uid) => format!("user_{unit}={uid}:{rate}"),
                RateScope::EachClient => format!("client_{unit}={rate}"),
                RateScope::Export => format!("export_{unit}={rate}"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        let bytes = |text| Rate::parse(Unit::Bytes, text).map(|it| it.unwrap().per_second());
        for text in [
            "10M", "10m", "10MiB", "10mib", "10MiB/s", "10 M", "10240K", "10485760",
        ] {
            assert_eq!(bytes(text), Ok(10 << 20), "{text}");
        }
        assert_eq!(
            (bytes("10MB"), bytes("1.5G")),
            (Ok(10_000_000), Ok(3 << 29))
        );
        for text in [
            "",
            "0",
            "10",
            "-1M",
            "M",
            "10Mb",
            "10Mbit",
            "10X",
            "101G",
            "9999999999999G",
            "１０M",
        ] {
            assert_eq!(bytes(text), Err(RateError::Bytes), "{text}");
        }
        for text in ["", "0", "-1", "1.5", "1M", "10000001"] {
            assert_eq!(
                Rate::parse(Unit::Operations, text),
                Err(RateError::Operations)
            );
        }
    }

    #[test]
    fn a_users_own_limit_replaces_that_of_each_user_in_any_order() {
        let mut limits = RateLimits::default();
        for value in ["7:1M", "10M", "0:none"] {
            limits.assign("user_bytes", value).unwrap();
        }
        let of = |uid| limits.of_user(uid, Unit::Bytes).map(Rate::per_second);
        assert_eq!([0, 7, 8].map(of), [None, Some(1 << 20), Some(10 << 20)]);
        assert_eq!(limits.of_user(7, Unit::Operations), None);
        let written = ["user_bytes=10M", "user_bytes=0:none", "user_bytes=7:1M"];
        assert_eq!(Vec::from_iter(limits.options()), written);
    }
}
