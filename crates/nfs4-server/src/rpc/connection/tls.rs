//! The TLS session of one connection (RFC 9289). It turns bytes into bytes, and touches no socket.

use std::io::{self, BufRead, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use nfs4_export::policy::Transport;
use parking_lot::Mutex;
use rustls::{CertificateError, ServerConnection};

use super::CloseReason;
use crate::rpc::security::{CurrentTlsConfig, TlsConfig};

/// The most plain text in one record (RFC 8446 section 5.1).
const RECORD_BYTES: usize = 1 << 14;
/// A stopping server waits for a handshake that is younger than this.
const HANDSHAKE_TIME: Duration = Duration::from_secs(3);

pub(super) struct Tls {
    /// Held until the encrypted bytes are queued, since TLS records must leave in order.
    session: Mutex<ServerConnection>,
    began: Instant,
    established: OnceLock<Transport>,
    records_sent: AtomicUsize,
    record_limit: usize,
    config: CurrentTlsConfig,
    began_with: Weak<TlsConfig>,
    /// Set once a reload has refused the certificate. Nothing is decrypted afterwards.
    refusal: OnceLock<rustls::Error>,
}

impl Tls {
    pub(super) fn new(
        config: CurrentTlsConfig,
        record_limit: usize,
    ) -> Result<Self, rustls::Error> {
        let present = config.load_full();
        let mut session = ServerConnection::new(Arc::clone(&present.server))?;
        // The connection's own limits bound what is buffered.
        session.set_buffer_limit(None);
        Ok(Self {
            session: Mutex::new(session),
            began: Instant::now(),
            established: OnceLock::new(),
            records_sent: AtomicUsize::new(0),
            record_limit,
            config,
            began_with: Arc::downgrade(&present),
            refusal: OnceLock::new(),
        })
    }

    /// Follows a reload. A handshake that ends later is checked by `establish`.
    pub(super) fn check_revocation(&self) -> Result<(), rustls::Error> {
        let chain = self.session.lock().peer_certificates().map(<[_]>::to_vec);
        if !self
            .config
            .load()
            .revocations
            .names_any(&chain.unwrap_or_default())
        {
            return Ok(());
        }
        Err((self
            .refusal
            .get_or_init(|| CertificateError::Revoked.into()))
        .clone())
    }

    fn establish(&self, session: &ServerConnection) -> Result<(), rustls::Error> {
        let (chain, present) = (session.peer_certificates(), self.config.load());
        // A client could otherwise outlast a revocation by pausing in its handshake.
        if Arc::as_ptr(&present) != self.began_with.as_ptr() {
            present.verify(chain.unwrap_or_default())?;
        }
        self.established.get_or_init(|| match chain {
            Some(_) => Transport::MutualTls,
            None => Transport::Tls,
        });
        Ok(())
    }

    pub(super) fn transport(&self) -> Transport {
        self.established.get().copied().unwrap_or(Transport::Plain)
    }

    pub(super) fn is_established(&self) -> bool {
        self.established.get().is_some()
    }

    /// Linux takes a handshake that is cut short for a refusal, and fails its programs' calls.
    pub(super) fn is_about_to_be_established(&self) -> bool {
        !self.is_established() && self.began.elapsed() < HANDSHAKE_TIME
    }

    /// Linux's client cannot follow a KeyUpdate, so it has to get a new key by connecting again.
    pub(super) fn needs_new_key(&self) -> bool {
        self.records_sent.load(Relaxed) >= self.record_limit
    }

    /// Passes the plain text of `received` to `deliver`, and TLS's own output to `queue`, even
    /// after an error. Returns false once the peer has closed the session.
    pub(super) fn decrypt(
        &self,
        mut received: &[u8],
        mut deliver: impl FnMut(&[u8]),
        queue: impl FnOnce(Bytes),
    ) -> Result<bool, CloseReason> {
        let mut session = self.session.lock();
        if let Some(refusal) = self.refusal.get() {
            return Err(refusal.clone().into());
        }
        let mut process = || {
            while !received.is_empty() {
                session.read_tls(&mut received)?;
                let state = session.process_new_packets()?;
                if !session.is_handshaking() && !self.is_established() {
                    self.establish(&session)?;
                }
                let mut reader = session.reader();
                while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                    let length = plain.len();
                    deliver(plain);
                    reader.consume(length);
                }
                if state.peer_has_closed() {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let outcome = process();
        queue(take_output(&mut session, 0)?);
        outcome
    }

    pub(super) fn encrypt(&self, record: &[Bytes], queue: impl FnOnce(Bytes)) -> io::Result<()> {
        let mut session = self.session.lock();
        for piece in record {
            session.writer().write_all(piece)?;
        }
        let records = record.iter().map(|it| it.len().div_ceil(RECORD_BYTES));
        self.records_sent.fetch_add(records.sum(), Relaxed);
        let plain_bytes = record.iter().map(Bytes::len).sum();
        queue(take_output(&mut session, plain_bytes)?);
        Ok(())
    }

    pub(super) fn close(&self, queue: impl FnOnce(Bytes)) -> io::Result<()> {
        let mut session = self.session.lock();
        session.send_close_notify();
        take_output(&mut session, 0).map(queue)
    }
}

fn take_output(session: &mut ServerConnection, plain_bytes: usize) -> io::Result<Bytes> {
    let mut output = Vec::with_capacity(plain_bytes + plain_bytes / 256 + 64);
    while session.wants_write() {
        session.write_tls(&mut output)?;
    }
    Ok(output.into())
}
