//! Reading the certificate revocation lists (RFC 5280 section 5).
//!
//! rustls finds a list's faults only at a handshake, and takes the first list of an authority without
//! a word about the others. So they are checked here, where an administrator sees the error.

use std::time::SystemTime;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use webpki::{CertRevocationList, OwnedCertRevocationList, RawPublicKeyEntity};

use super::x509::{CertificateFields, ListFields, Signed, show_name};

const DAMAGED: &str = "it is damaged, or holds no revocation list in PEM or DER form";
/// The tag with which every DER file begins.
const SEQUENCE: u8 = 0x30;

type List = CertificateRevocationListDer<'static>;

/// `contents` must hold one current list from each of `authorities`, and no other.
pub(super) fn parse(
    contents: Vec<u8>,
    authorities: &[CertificateDer<'_>],
    algorithms: WebPkiSupportedAlgorithms,
) -> Result<Vec<List>, String> {
    let lists = split(contents)?;
    let mut parsed = Vec::<CertRevocationList<'_>>::new();
    for der in &lists {
        let list = check(der, authorities, algorithms)?;
        if parsed.iter().any(|other| other.issuer() == list.issuer()) {
            let issuer = show_name(list.issuer());
            return Err(format!(
                "it holds two lists from {issuer}; keep only the newer"
            ));
        }
        parsed.push(list);
    }
    for authority in authorities {
        let fields = CertificateFields::of(authority);
        let fields = fields.map_err(|error| format!("cannot read --tls-ca: {error}"))?;
        let list_from = |name: &[u8]| parsed.iter().find(|list| list.issuer() == name);
        let name = show_name(fields.subject);
        if list_from(fields.subject).is_none() {
            return Err(format!(
                "it holds no list from {name}, which is in --tls-ca; add one, even if it is empty"
            ));
        }
        // No handshake would notice, since a chain ends at the first authority that is trusted.
        let entry = list_from(fields.issuer).map(|list| list.find_serial(fields.serial));
        if fields.issuer != fields.subject && matches!(entry, Some(Ok(Some(_)))) {
            return Err(format!(
                "it revokes the authority {name}; remove that from --tls-ca, and its list from here"
            ));
        }
    }
    Ok(lists)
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
) -> Result<CertRevocationList<'static>, String> {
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
    match fields.next_update {
        Some(end) if end.to_system_time() <= SystemTime::now() => Err(format!(
            "the list from {issuer} expired at {end}; make a new one, as with `openssl ca -gencrl`"
        )),
        _ => Ok(list.into()),
    }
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
