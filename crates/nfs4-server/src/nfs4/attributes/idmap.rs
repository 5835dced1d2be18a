//! Users and groups as text, in owners and in ACLs alike (RFC 8881 section 5.9).
//!
//! They are sent as `name@domain` under Kerberos, and otherwise as decimal numbers. Both forms are
//! always understood.

use nfs4_export::NOBODY;
use nfs4_wire::flags::ace_flag::IDENTIFIER_GROUP;
use nfs4_wire::{Attributes, Fattr, Status, Writer};
use parking_lot::Mutex;

use crate::name_service::{IdKind, LookupQueue, NameService};
use crate::request::{Cause, Failure, Outcome, require};
use crate::runtime::Escaped;

const MAX_NAME_BYTES: usize = 255;

/// Maps ids and names for one request. Encoding and decoding use only cached answers, and never
/// wait.
pub(crate) struct IdMapper<'a> {
    names: &'a NameService,
    domain: &'a str,
    by_name: bool,
    /// The ids that encoding found no fresh name for.
    wanted: Mutex<Vec<WantedName>>,
}

struct WantedName {
    kind: IdKind,
    id: u32,
    /// Whether there was not even a stale answer.
    missing: bool,
}

impl<'a> IdMapper<'a> {
    pub(crate) fn new(names: &'a NameService, domain: &'a str, by_name: bool) -> Self {
        Self {
            names,
            domain,
            by_name,
            wanted: Mutex::default(),
        }
    }

    pub(crate) fn uses_names(&self) -> bool {
        self.by_name
    }

    pub(super) fn put(&self, kind: IdKind, id: u32, out: &mut Writer) {
        if self.by_name {
            let known = self.names.known_name(kind, id);
            if known.as_ref().is_none_or(|(_, is_fresh)| !is_fresh) {
                let missing = known.is_none();
                self.wanted.lock().push(WantedName { kind, id, missing });
            }
            if let Some(name) = known.as_ref().and_then(|(name, _)| name.as_deref()) {
                return out.put_opaque(format!("{name}@{}", self.domain).as_bytes());
            }
        }
        out.put_opaque(itoa::Buffer::new().format(id).as_bytes());
    }

    /// Looks up the wanted names. Returns whether any id was encoded without its name.
    pub(crate) async fn fetch_missing_names(&self, queue: &LookupQueue) -> bool {
        let wanted = std::mem::take(&mut *self.wanted.lock());
        for &WantedName { kind, id, .. } in &wanted {
            self.names.name(kind, id, queue).await;
        }
        wanted.iter().any(|it| it.missing)
    }

    pub(super) fn id(&self, kind: IdKind, text: &[u8]) -> Outcome<u32> {
        require(!text.is_empty(), Status::INVAL)?;
        let id = match self.local_part(text) {
            Some(name) => *self.names.known_id(kind, name).ok_or(Status::DELAY)?,
            None => id_without_domain(kind, text),
        };
        id.filter(|&id| id != u32::MAX).ok_or_else(|| {
            Failure::from(Status::BADOWNER).because(Cause::UnknownOwner {
                name: Escaped(&text[..text.len().min(MAX_NAME_BYTES)]).to_string(),
                domain: self.domain.into(),
            })
        })
    }

    /// Looks up the names in `attributes`, so that decoding finds them cached.
    pub(crate) async fn fetch_ids_in(&self, attributes: &Fattr, queue: &LookupQueue) {
        let Ok(given) = Attributes::from_fattr(attributes) else {
            return;
        };
        let mut named = Vec::new();
        named.extend(given.owner.map(|text| (IdKind::User, text)));
        named.extend(given.owner_group.map(|text| (IdKind::Group, text)));
        for ace in given.acl.unwrap_or_default() {
            let kind = match ace.flags & IDENTIFIER_GROUP {
                0 => IdKind::User,
                _ => IdKind::Group,
            };
            named.push((kind, ace.who));
        }
        for (kind, text) in named {
            if let Some(name) = self.local_part(&text)
                && self.names.id(kind, name, queue).await.is_none()
            {
                return;
            }
        }
    }

    fn local_part<'t>(&self, text: &'t [u8]) -> Option<&'t str> {
        let (name, domain) = str::from_utf8(text).ok()?.rsplit_once('@')?;
        (name.len() <= MAX_NAME_BYTES && domain.eq_ignore_ascii_case(self.domain)).then_some(name)
    }
}

/// A number, or one of the names that macOS sends in place of 0 and -2.
fn id_without_domain(kind: IdKind, text: &[u8]) -> Option<u32> {
    match (kind, text) {
        (IdKind::User, b"root") | (IdKind::Group, b"wheel") => Some(0),
        (_, b"nobody") => Some(NOBODY),
        _ if text.iter().all(u8::is_ascii_digit) => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}
