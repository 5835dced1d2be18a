//! The fields of certificates and revocation lists (RFC 5280) that webpki does not show.

use der::asn1::{AnyRef, BitStringRef, GeneralizedTime, UtcTime};
use der::{DateTime, Decode, Reader, SliceReader, Tag, Tagged};

use crate::runtime::Escaped;

/// The outer layer of both.
pub(super) struct Signed<'a> {
    pub(super) message: &'a [u8],
    pub(super) algorithm: &'a [u8],
    pub(super) signature: &'a [u8],
}

impl<'a> Signed<'a> {
    fn of(der: &'a [u8]) -> der::Result<Self> {
        let mut reader = SliceReader::new(AnyRef::from_der(der)?.value())?;
        Ok(Self {
            message: reader.tlv_bytes()?,
            algorithm: AnyRef::decode(&mut reader)?.value(),
            signature: BitStringRef::decode(&mut reader)?.raw_bytes(),
        })
    }

    fn fields(&self) -> der::Result<Vec<AnyRef<'a>>> {
        elements(AnyRef::from_der(self.message)?.value())
    }
}

pub(super) struct CertificateFields<'a> {
    pub(super) is_version_1: bool,
    pub(super) serial: &'a [u8],
    pub(super) issuer: &'a [u8],
    pub(super) subject: &'a [u8],
}

impl<'a> CertificateFields<'a> {
    pub(super) fn of(der: &'a [u8]) -> der::Result<Self> {
        let fields = Signed::of(der)?.fields()?;
        // Version 1 leaves its number out.
        let is_version_1 = fields.first().is_some_and(|it| it.tag() == Tag::Integer);
        match fields.get(usize::from(!is_version_1)..) {
            Some(&[serial, _algorithm, issuer, _validity, subject, ..]) => Ok(Self {
                is_version_1,
                serial: serial.value(),
                issuer: issuer.value(),
                subject: subject.value(),
            }),
            _ => Err(Tag::Sequence.length_error().into()),
        }
    }
}

pub(super) struct ListFields<'a> {
    pub(super) signed: Signed<'a>,
    pub(super) issuer: &'a [u8],
    pub(super) this_update: Option<DateTime>,
    pub(super) next_update: Option<DateTime>,
    pub(super) has_extensions: bool,
}

impl<'a> ListFields<'a> {
    pub(super) fn of(der: &'a [u8]) -> der::Result<Self> {
        let signed = Signed::of(der)?;
        let fields = signed.fields()?;
        let has_version = fields.first().is_some_and(|it| it.tag() == Tag::Integer);
        match fields.get(usize::from(has_version)..) {
            Some([_algorithm, issuer, made, rest @ ..]) if time(made).is_some() => Ok(Self {
                signed,
                issuer: issuer.value(),
                this_update: time(made),
                next_update: rest.first().and_then(time),
                has_extensions: rest.last().is_some_and(|it| it.tag().is_context_specific()),
            }),
            _ => Err(Tag::Sequence.length_error().into()),
        }
    }
}

/// The values in a name, such as `` `Example, NFS clients` ``.
pub(super) fn show_name(name: &[u8]) -> String {
    let sets = elements(name).unwrap_or_default();
    let attributes = sets.iter().flat_map(|set| elements(set.value())).flatten();
    let mut values = Vec::new();
    for attribute in attributes {
        if let Ok([_kind, value]) = elements(attribute.value()).as_deref() {
            values.push(Escaped(value.value()).to_string());
        }
    }
    format!("`{}`", values.join(", "))
}

fn time(field: &AnyRef<'_>) -> Option<DateTime> {
    let short = field.decode_as().map(|it: UtcTime| it.to_date_time());
    let long = || (field.decode_as()).map(|it: GeneralizedTime| it.to_date_time());
    short.or_else(|_| long()).ok()
}

fn elements(contents: &[u8]) -> der::Result<Vec<AnyRef<'_>>> {
    let (mut reader, mut elements) = (SliceReader::new(contents)?, Vec::new());
    while !reader.is_finished() {
        elements.push(AnyRef::decode(&mut reader)?);
    }
    Ok(elements)
}
