//! `sec=` and `xprtsec=`: how a request has to be protected.

use super::Squash;
use std::fmt;
use strum::{Display, EnumString, VariantArray};

/// How a request is authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Flavor {
    #[strum(to_string = "none", serialize = "null")]
    None,
    #[strum(to_string = "sys", serialize = "unix")]
    Sys,
    Krb5,
    Krb5i,
    Krb5p,
}

impl Flavor {
    pub(super) const ALL: [Self; 5] = [Self::None, Self::Sys, Self::Krb5, Self::Krb5i, Self::Krb5p];

    pub fn is_kerberos(self) -> bool {
        !matches!(self, Self::None | Self::Sys)
    }
}

/// What carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
pub enum Transport {
    #[strum(to_string = "none")]
    Plain,
    #[strum(to_string = "tls")]
    Tls,
    /// TLS, with a certificate from the client.
    #[strum(to_string = "mtls")]
    MutualTls,
}

/// The transports that `xprtsec=` names. With none named, all are allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transports([bool; 3]);

impl Transports {
    pub(super) fn parse(names: &str) -> Option<Self> {
        let mut named = [false; 3];
        for name in names.split(':') {
            named[name.parse::<Transport>().ok()? as usize] = true;
        }
        Some(Self(named))
    }

    pub fn names(self, transport: Transport) -> bool {
        self.0[transport as usize]
    }

    /// A certificate that was not required does no harm.
    pub(crate) fn allow(self, transport: Transport) -> bool {
        self == Self::default()
            || self.names(transport)
            || (transport == Transport::MutualTls && self.names(Transport::Tls))
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Transport::VARIANTS.iter().filter(|&&it| self.names(it));
        let names: Vec<_> = named.map(Transport::to_string).collect();
        names.join(":").fmt(f)
    }
}

/// The options that can differ from one flavour to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlavorOptions {
    pub flavor: Flavor,
    pub read_only: bool,
    pub secure: bool,
    pub squash: Squash,
}

/// The flavours that `sec=` names, in the order of preference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flavors([Option<FlavorOptions>; Flavor::ALL.len()]);

impl Flavors {
    /// A flavour that is named again keeps its position and its options.
    pub(crate) fn add(&mut self, per_flavor: FlavorOptions) {
        let fits = |it: FlavorOptions| it.flavor == per_flavor.flavor;
        if let Some(slot) = self.0.iter_mut().find(|slot| slot.is_none_or(fits)) {
            slot.get_or_insert(per_flavor);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0[0].is_none()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = FlavorOptions> {
        self.0.into_iter().flatten()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut FlavorOptions> {
        self.0.iter_mut().flatten()
    }
}
