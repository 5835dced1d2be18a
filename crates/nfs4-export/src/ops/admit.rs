//! Deciding whether, and as whom, a client may use a handle.

use super::*;
use crate::credentials::WireCredentials;
use crate::policy::{Options, Refusal};
use std::net::{IpAddr, SocketAddr};

#[derive(Debug)]
pub enum NotAdmitted {
    /// The handle's export is no longer served.
    Stale,
    Refused(Refusal),
}

impl Exports {
    /// Decides whether, and as whom, a client may use a handle. `claimed` is `None` under AUTH_NONE.
    pub fn admit(
        &self,
        handle: &Handle,
        peer: &Peer,
        claimed: Option<WireCredentials<'_>>,
    ) -> Result<ExportCaller, NotAdmitted> {
        let (table, credentials) = (self.table.snapshot(), self.access.credentials());
        if handle.kind() == HandleKind::Pseudo {
            let pseudo_node = table.pseudo_node(handle).ok_or(NotAdmitted::Stale)?;
            pseudo_node.admit(peer).map_err(NotAdmitted::Refused)?;
            let mut caller = credentials.caller(peer, Options::default(), claimed);
            caller.presence = table.presence_at(&pseudo_node.path, peer);
            return Ok(caller);
        }
        let export = table.export(handle.export_id()).ok_or(NotAdmitted::Stale)?;
        let mut options = export.spec.admit(peer).map_err(NotAdmitted::Refused)?;
        if handle.subtree_id().is_beyond_mount_point() && !options.crossmnt {
            return Err(NotAdmitted::Stale);
        }
        options.read_only |= handle.kind() != HandleKind::File;
        let mut caller = credentials.caller(peer, options, claimed);
        caller.presence = table.presence_in(export, handle, peer);
        Ok(caller)
    }

    pub fn admit_to_any(&self, peer: &Peer) -> Result<(), Refusal> {
        self.table.snapshot().admit(peer)
    }

    /// The most that a client could still do through an export, whatever its flavour and its names.
    pub fn rights_left(&self, export: u64, address: IpAddr, file: &Handle) -> OpenAccess {
        let table = self.table.snapshot();
        let Some(spec) = table.export(export).map(|it| &it.spec) else {
            return OpenAccess::None;
        };
        let rules = match address {
            // The client's rule may depend on an interface, which is not known here.
            IpAddr::V6(address) if address.is_unicast_link_local() => spec.rules.iter().collect(),
            _ => spec.candidates(&SocketAddr::new(address, 0).into()),
        };
        let needs_crossmnt =
            file.export_id() == export && file.subtree_id().is_beyond_mount_point();
        let all_options = rules.into_iter().map(|rule| &rule.options);
        let usable = all_options.filter(|it| it.crossmnt || !needs_crossmnt);
        let accesses = usable
            .flat_map(Options::flavors)
            .map(|it| match it.read_only {
                true => OpenAccess::Read,
                false => OpenAccess::Write,
            });
        accesses.max().unwrap_or(OpenAccess::None)
    }

    /// The uid and gid that squashed users really get.
    pub fn anonymous_ids(&self, options: &Options) -> (u32, u32) {
        let lent = self.access.credentials().ids_lent_under(options);
        lent.unwrap_or((options.anon_uid, options.anon_gid))
    }

    pub fn maps_anonymous_ids(&self, options: &Options) -> bool {
        self.access.credentials().maps_anonymous_ids(options)
    }
}
