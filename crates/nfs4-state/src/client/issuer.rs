//! Issues client IDs, session IDs and verifiers that cannot be guessed from one another.

use siphasher::sip::SipHasher13;

use crate::sync::{AtomicU64, FixedState, Ordering};
use crate::types::{ClientId, Config, SessionId, Verifier};

/// The Feistel rounds use the hash domains below this number.
const ROUNDS: u8 = 10;
const SECRET_DOMAIN: u8 = ROUNDS;
const HASHER_DOMAIN: u8 = ROUNDS + 1;

/// Where a client ID came from.
pub(super) enum Origin {
    Issued,
    NeverIssued,
    OtherEpoch,
}

pub(crate) struct Issuer {
    epoch: u32,
    key: SipHasher13,
    clients: AtomicU64,
    secrets: AtomicU64,
}

impl Issuer {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            epoch: config.epoch,
            key: SipHasher13::new_with_key(&config.seed),
            clients: AtomicU64::new(0),
            secrets: AtomicU64::new(0),
        }
    }

    fn hash(&self, domain: u8, input: u64) -> u64 {
        let mut message = [domain; 13];
        message[..8].copy_from_slice(&input.to_le_bytes());
        message[8..12].copy_from_slice(&self.epoch.to_le_bytes());
        self.key.hash(&message)
    }

    /// A keyed permutation, which the same rounds in reverse undo.
    fn permute(&self, value: u32, rounds: impl Iterator<Item = u8>) -> u32 {
        let (mut left, mut right) = ((value >> 16) as u16, value as u16);
        for round in rounds {
            (left, right) = (right, left ^ self.hash(round, right.into()) as u16);
        }
        u32::from(right) << 16 | u32::from(left)
    }

    /// The epoch, then a permuted count. Undoing the permutation tells an expired client from an
    /// invented one, with no record kept of either.
    pub(super) fn client_id(&self) -> ClientId {
        let count = self.clients.fetch_add(1, Ordering::Relaxed);
        ClientId(u64::from(self.epoch) << 32 | u64::from(self.permute(count as u32, 0..ROUNDS)))
    }

    pub(super) fn origin(&self, client: ClientId) -> Origin {
        if (client.0 >> 32) as u32 != self.epoch {
            return Origin::OtherEpoch;
        }
        let count = self.permute(client.0 as u32, (0..ROUNDS).rev());
        if u64::from(count) < self.clients.load(Ordering::Relaxed) {
            Origin::Issued
        } else {
            Origin::NeverIssued
        }
    }

    pub(super) fn verifier(&self) -> Verifier {
        let count = self.secrets.fetch_add(1, Ordering::Relaxed);
        Verifier(self.hash(SECRET_DOMAIN, count).to_be_bytes())
    }

    pub(super) fn session_id(&self, client: ClientId) -> SessionId {
        let mut id = [0; 16];
        id[..8].copy_from_slice(&client.0.to_be_bytes());
        id[8..].copy_from_slice(&self.verifier().0);
        SessionId(id)
    }

    pub(crate) fn hasher(&self) -> FixedState {
        FixedState::with_seed(self.hash(HASHER_DOMAIN, 0))
    }
}
