//! Reading the certificate revocation lists (RFC 5280 section 5).
//!
//! rustls finds a list's faults only at a handshake, and takes the first list of an authority without
//! a word about the others. So they are checked here, where an administrator sees the error.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use der::DateTime;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use webpki::{CertRevocationList, OwnedCertRevocationList, RawPublicKeyEntity};

use super::x509::{CertificateFields, ListFields, Signed, show_name};

const DAMAGED: &str = "it is damaged, or holds no revocation list in PEM or DER form";
/// The tag with which every DER file begins.
const SEQUENCE: u8 = 0x30;

type List = CertificateRevocationListDer<'static>;

/// A list's end is announced this long before, or for the last quarter of a shorter life.
const NOTICE: Duration = Duration::from_secs(7 * 24 * 3600);

/// The lists in force, with their signatures checked.
#[derive(Default)]
pub(crate) struct Revocations {
    lists: Vec<CertRevocationList<'static>>,
    expiries: Vec<Expiry>,
    /// The highest [`Expiry::stage`] that has been logged.
    logged: AtomicU8,
}

struct Expiry {
    issuer: String,
    announced: SystemTime,
    end: DateTime,
}

impl Expiry {
    fn of(fields: &ListFields<'_>) -> Option<Self> {
        let (start, end) = fields.this_update.zip(fields.next_update)?;
        let life = end.unix_duration().saturating_sub(start.unix_duration());
        Some(Self {
            issuer: show_name(fields.issuer),
            announced: end.to_system_time() - NOTICE.min(life / 4),
            end,
        })
    }

    /// 1 once it is announced, and 2 once it has passed.
    fn stage(&self) -> u8 {
        let now = SystemTime::now();
        u8::from(now >= self.announced) + u8::from(now >= self.end.to_system_time())
    }
}

impl Revocations {
    /// Unlike a handshake's check, it also finds a certificate that has expired, or whose list has.
    pub(crate) fn names_any(&self, chain: &[CertificateDer<'_>]) -> bool {
        let all = chain.iter().flat_map(|it| CertificateFields::of(it));
        // A client may send the root too, which no list can revoke.
        let mut below_root = all
            .enumerate()
            .filter(|(index, it)| *index == 0 || it.issuer != it.subject);
        below_root.any(|(_, fields)| self.names(&fields))
    }

    fn names(&self, certificate: &CertificateFields<'_>) -> bool {
        let entry =
            (self.list_from(certificate.issuer)).map(|it| it.find_serial(certificate.serial));
        matches!(entry, Some(Ok(Some(_))))
    }

    fn list_from(&self, issuer: &[u8]) -> Option<&CertRevocationList<'static>> {
        self.lists.iter().find(|list| list.issuer() == issuer)
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let expiry = self.expiries.iter().max_by_key(|it| it.stage())?;
        let (verb, result) = match expiry.stage() {
            0 => return None,
            1 => ("expires", "will then get"),
            _ => ("expired", "get"),
        };
        let Expiry { issuer, end, .. } = expiry;
        Some(format!(
            "the list from {issuer} in --tls-crl {verb} at {end}, and that authority's clients {result} no new connection; make a new list, and reload"
        ))
    }

    /// Logs the warning once before the end, and once after it.
    pub(crate) fn log_expiry(&self) {
        let stage = self.expiries.iter().map(Expiry::stage).max().unwrap_or(0);
        if self.logged.fetch_max(stage, Relaxed) < stage
            && let Some(warning) = self.warning()
        {
            tracing::warn!("{warning}");
        }
    }
}

/// `contents` must hold one list from each of `authorities`, and no other.
pub(super) fn parse(
    contents: Vec<u8>,
    authorities: &[CertificateDer<'_>],
    algorithms: WebPkiSupportedAlgorithms,
) -> Result<(Vec<List>, Revocations), String> {
    let lists = split(contents)?;
    let mut parsed = Revocations::default();
    for der in &lists {
        let (list, expiry) = check(der, authorities, algorithms)?;
        if parsed.list_from(list.issuer()).is_some() {
            let issuer = show_name(list.issuer());
            return Err(format!(
                "it holds two lists from {issuer}; keep only the newer"
            ));
        }
        parsed.lists.push(list);
        parsed.expiries.extend(expiry);
    }
    for authority in authorities {
        let fields = CertificateFields::of(authority);
        let fields = fields.map_err(|error| format!("cannot read --tls-ca: {error}"))?;
        let name = show_name(fields.subject);
        if parsed.list_from(fields.subject).is_none() {
            return Err(format!(
                "it holds no list from {name}, which is in --tls-ca; add one, even if it is empty"
            ));
        }
        // No handshake would notice, since a chain ends at the first authority that is trusted.
        // A root that is made by hand may share its serial number with a client.
        if fields.issuer != fields.subject && parsed.names(&fields) {
            return Err(format!(
                "it revokes the authority {name}; remove that from --tls-ca, and its list from here"
            ));
        }
    }
    Ok((lists, parsed))
}

fn split(contents: Vec<u8>) -> Result<Vec<List>, String> {
    let in_pem: Result<Vec<_>, _> = List::pem_slice_iter(&contents).collect();
    match in_pem {
        Ok(lists) if !lists.is_empty() => Ok(lists),
        _ if contents.first() == Some(&SEQUENCE) => Ok(vec![contents.into()]),
        _ => Err(DAMAGED.into()),
    }
}

fn check(
    der: &[u8],
    authorities: &[CertificateDer<'_>],
    algorithms: WebPkiSupportedAlgorithms,
) -> Result<(CertRevocationList<'static>, Option<Expiry>), String> {
    let fields = ListFields::of(der).map_err(|_| DAMAGED)?;
    let issuer = show_name(fields.issuer);
    if !fields.has_extensions {
        return Err(format!(
            "the list from {issuer} is of version 1, or lacks a CRL number; set `crlnumber` in the configuration of `openssl ca`, and make it again"
        ));
    }
    let list = OwnedCertRevocationList::from_der(der).map_err(|error| match error {
        webpki::Error::UnsupportedDeltaCrl => {
            format!("the list from {issuer} holds only changes; give the whole list")
        }
        _ => format!("the list from {issuer} is damaged, or of an unknown kind ({error})"),
    })?;

    let anchors = authorities.iter().map(webpki::anchor_from_trusted_cert);
    let named = Vec::from_iter(anchors.flatten().filter(|it| *it.subject == *fields.issuer));
    if named.is_empty() {
        return Err(format!(
            "it holds a list from {issuer}, which is not in --tls-ca"
        ));
    }
    let mut keys = named.iter().map(webpki::spki_for_anchor);
    let is_signer = |key| {
        RawPublicKeyEntity::try_from(&key).is_ok_and(|it| signs(&it, &fields.signed, algorithms))
    };
    if !keys.any(is_signer) {
        return Err(format!(
            "the list from {issuer} is not signed by the authority of that name in --tls-ca; it is damaged, or another's"
        ));
    }
    Ok((list.into(), Expiry::of(&fields)))
}

fn signs(
    key: &RawPublicKeyEntity<'_>,
    signed: &Signed<'_>,
    algorithms: WebPkiSupportedAlgorithms,
) -> bool {
    (algorithms.all.iter())
        .filter(|it| *it.signature_alg_id() == *signed.algorithm)
        .any(|it| (key.verify_signature(*it, signed.message, signed.signature)).is_ok())
}
