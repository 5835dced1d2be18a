//! The settings of `--limit`, which bound what clients may cost. `docs/limits.md` explains each.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::runtime::process::descriptor_limit;

/// The upper bound of the limit `payload-kib`.
pub(crate) const MAX_PAYLOAD: usize = 1 << 20;

/// Room in a request or reply for the operations around a payload.
pub(crate) const PAYLOAD_OVERHEAD: usize = 64 << 10;

/// A COMPOUND's tag comes back in its reply, and stays in the reply cache.
pub(crate) const TAG_BYTES: usize = 1024;

pub(crate) const MAX_OPERATIONS: u32 = 4096;

/// Half of the records after which rustls replaces an AES-GCM key. The other half is for the replies
/// to requests that have begun.
const MAX_TLS_RECORDS: usize = 1 << 23;

#[derive(Clone, Debug)]
pub struct ServerLimits {
    payload_kib: usize,
    operations: usize,
    pub(crate) connections: usize,
    pub(crate) requests: usize,
    connection_buffer_mib: usize,
    buffer_mib: usize,
    stall_seconds: usize,
    pub(crate) tls_records: usize,
    state: nfs4_state::StateLimits,
    slots: usize,
    cached_reply_bytes: usize,
    delegations: usize,
    pub(crate) copies: usize,
    pub(crate) contexts: usize,
    pub(crate) descriptors: usize,
    pub(crate) workers: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("there is no limit `{}`; the limits are {}", .0.escape_debug(), SETTINGS.map(|it| it.0).join(", "))]
    Unknown(String),
    #[error("write `{name}=N`, with N from {} to {}", range.start(), range.end())]
    OutOfRange {
        name: &'static str,
        range: RangeInclusive<usize>,
    },
}

type Setting = (
    &'static str,
    RangeInclusive<usize>,
    fn(&mut ServerLimits) -> &mut usize,
);

const ANY: RangeInclusive<usize> = 1..=1_000_000_000;
const PAYLOAD_KIB: RangeInclusive<usize> = 4..=MAX_PAYLOAD >> 10;
const OPERATIONS: RangeInclusive<usize> = 16..=MAX_OPERATIONS as usize;
const SETTINGS: [Setting; 21] = [
    ("payload-kib", PAYLOAD_KIB, |it| &mut it.payload_kib),
    ("operations", OPERATIONS, |it| &mut it.operations),
    ("connections", ANY, |it| &mut it.connections),
    ("requests", ANY, |it| &mut it.requests),
    ("connection-buffer-mib", 4..=1 << 10, |it| {
        &mut it.connection_buffer_mib
    }),
    ("buffer-mib", 4..=1 << 20, |it| &mut it.buffer_mib),
    ("stall-seconds", 1..=86_400, |it| &mut it.stall_seconds),
    ("tls-records", 64..=MAX_TLS_RECORDS, |it| {
        &mut it.tls_records
    }),
    ("clients", ANY, |it| &mut it.state.clients),
    ("unconfirmed-clients", ANY, |it| {
        &mut it.state.unconfirmed_clients
    }),
    ("sessions", ANY, |it| &mut it.state.sessions),
    ("slots", 1..=65_536, |it| &mut it.slots),
    ("cached-reply-bytes", 1024..=PAYLOAD_OVERHEAD, |it| {
        &mut it.cached_reply_bytes
    }),
    ("owners", ANY, |it| &mut it.state.owners),
    ("opens", ANY, |it| &mut it.state.opens),
    ("locks", ANY, |it| &mut it.state.locks),
    ("delegations", ANY, |it| &mut it.delegations),
    ("copies", 1..=4096, |it| &mut it.copies),
    ("contexts", ANY, |it| &mut it.contexts),
    ("descriptors", 16..=*ANY.end(), |it| &mut it.descriptors),
    ("workers", 1..=4096, |it| &mut it.workers),
];

/// Connections get 55% of the process's descriptor limit, and files 40%.
impl Default for ServerLimits {
    fn default() -> Self {
        let allowed = descriptor_limit().min(1 << 20) as usize;
        Self {
            payload_kib: MAX_PAYLOAD >> 10,
            operations: 1024,
            connections: (allowed * 11 / 20).min(65_536),
            requests: 2048,
            connection_buffer_mib: 64,
            buffer_mib: 1024,
            stall_seconds: 60,
            tls_records: MAX_TLS_RECORDS,
            state: nfs4_state::StateLimits::default(),
            slots: 1024,
            cached_reply_bytes: 8192,
            delegations: 65_536,
            copies: 64,
            contexts: 32_768,
            descriptors: (allowed * 8 / 20).min(1 << 18),
            workers: 64,
        }
    }
}

impl ServerLimits {
    /// Applies `NAME=N`.
    pub fn set(&mut self, setting: &str) -> Result<(), LimitError> {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let known = SETTINGS.into_iter().find(|it| it.0 == name);
        let (name, range, field) = known.ok_or_else(|| LimitError::Unknown(name.into()))?;
        let value = value.parse().ok().filter(|value| range.contains(value));
        *field(self) = value.ok_or(LimitError::OutOfRange { name, range })?;
        Ok(())
    }

    pub(crate) fn payload_bytes(&self) -> usize {
        self.payload_kib << 10
    }

    /// The largest request or reply.
    pub(crate) fn record_bytes(&self) -> usize {
        self.payload_bytes() + PAYLOAD_OVERHEAD
    }

    pub(crate) fn operations(&self) -> u32 {
        self.operations as u32
    }

    pub(crate) fn connection_buffer_bytes(&self) -> usize {
        self.connection_buffer_mib << 20
    }

    pub(crate) fn buffer_mib(&self) -> usize {
        self.buffer_mib
    }

    pub(crate) fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_seconds as u64)
    }

    pub(crate) fn apply_to(&self, state: &mut nfs4_state::Config) {
        state.limits = self.state;
        // Delegations get half of the pins. The rest is for locks, and for open files that are
        // removed.
        state.max_delegations = self.delegations.min(self.descriptors / 8);
        let channel = &mut state.channel_limits;
        channel.max_request_size = self.record_bytes() as u32;
        channel.max_response_size = self.record_bytes() as u32;
        channel.max_response_size_cached = self.cached_reply_bytes as u32;
        channel.max_operations = self.operations();
        channel.max_requests = self.slots as u32;
    }
}
