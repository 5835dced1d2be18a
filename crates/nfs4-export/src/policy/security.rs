//! `sec=` and `xprtsec=`: how a request has to be protected.

use super::Squash;
use std::fmt;

/// How a request is authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    None,
    Sys,
    Krb5,
    Krb5i,
    Krb5p,
}

impl Flavor {
    pub(super) const ALL: [Self; 5] = [Self::None, Self::Sys, Self::Krb5, Self::Krb5i, Self::Krb5p];

    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name {
            "unix" => Some(Self::Sys),
            "null" => Some(Self::None),
            _ => Self::ALL.into_iter().find(|flavor| flavor.name() == name),
        }
    }

    pub fn name(self) -> &'static str {
        ["none", "sys", "krb5", "krb5i", "krb5p"][self as usize]
    }

    pub fn is_kerberos(self) -> bool {
        !matches!(self, Self::None | Self::Sys)
    }
}

/// What carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Plain,
    Tls,
    /// TLS, with a certificate from the client.
    MutualTls,
}

impl Transport {
    const ALL: [Self; 3] = [Self::Plain, Self::Tls, Self::MutualTls];

    pub(crate) fn parse(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|transport| transport.name() == name)
    }

    pub fn name(self) -> &'static str {
        ["none", "tls", "mtls"][self as usize]
    }
}

/// The transports that `xprtsec=` names. With none named, all are allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transports([bool; 3]);

impl Transports {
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

impl FromIterator<Transport> for Transports {
    fn from_iter<I: IntoIterator<Item = Transport>>(transports: I) -> Self {
        let mut named = [false; 3];
        transports
            .into_iter()
            .for_each(|transport| named[transport as usize] = true);
        Self(named)
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Transport::ALL
            .into_iter()
            .filter(|&transport| self.names(transport));
        named
            .map(Transport::name)
            .collect::<Vec<_>>()
            .join(":")
            .fmt(f)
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
        if let Some(slot) = self
            .0
            .iter_mut()
            .find(|slot| slot.is_none_or(|it| it.flavor == per_flavor.flavor))
        {
            slot.get_or_insert(per_flavor);
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = FlavorOptions> {
        self.0.into_iter().flatten()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut FlavorOptions> {
        self.0.iter_mut().flatten()
    }
}
