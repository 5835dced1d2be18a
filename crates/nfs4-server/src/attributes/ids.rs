//! Users and groups as text, in owners and in ACLs alike. Under AUTH_SYS they travel as decimal
//! numbers (RFC 8881 section 5.9).

use nfs4_wire::{Status, Writer};

pub(super) fn id(text: &[u8]) -> Result<u32, Status> {
    if text.is_empty() {
        return Err(Status::INVAL);
    }
    let digits = str::from_utf8(text)
        .ok()
        .filter(|_| text.iter().all(u8::is_ascii_digit));
    let id = digits.and_then(|digits| digits.parse().ok());
    id.filter(|&id| id != u32::MAX).ok_or(Status::BADOWNER)
}

pub(super) fn put_id(id: u32, out: &mut Writer) {
    out.put_opaque(itoa::Buffer::new().format(id).as_bytes());
}
