//! SECINFO.

use super::*;
use crate::policy::{Flavor, Options};

impl Exports {
    /// The flavours with which a client could use a handle, best first.
    pub fn flavors(&self, handle: &Handle, peer: &Peer) -> Vec<Flavor> {
        let table = self.table.snapshot();
        let exports = match table.pseudo_node(handle) {
            Some(pseudo_node) => &pseudo_node.leads_to[..],
            None => (table.export(handle.export_id())).map_or(&[][..], std::slice::from_ref),
        };
        let rules = exports.iter().filter_map(|it| it.spec.rule_for(peer));
        let per_flavor = rules.flat_map(|rule| rule.options.flavors());
        let unique: indexmap::IndexSet<_> = per_flavor.map(|it| it.flavor).collect();
        unique.into_iter().collect()
    }

    /// A caller with the least rights, for a client that is finding out which flavour to use.
    pub fn anonymous_caller(&self, peer: &Peer) -> ExportCaller {
        let credentials = self.access.credentials();
        credentials.caller(peer, Options::default(), None)
    }
}
