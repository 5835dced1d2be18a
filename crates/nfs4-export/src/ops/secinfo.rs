//! SECINFO.

use super::Exports;
use crate::credentials::ExportCaller;
use crate::handle::Handle;
use crate::policy::{Flavor, Options, Peer};

impl Exports {
    /// The flavours with which a client could use a handle, best first.
    pub fn flavors(&self, handle: &Handle, peer: &Peer) -> Vec<Flavor> {
        let table = self.table.snapshot();
        let exports = match table.pseudo_nodes.get(&handle.export_id()) {
            Some(pseudo_node) => &pseudo_node.leads_to[..],
            None => table
                .export(handle.export_id())
                .map_or(&[][..], std::slice::from_ref),
        };
        let rules = exports
            .iter()
            .filter_map(|export| export.spec.rule_for(peer));
        let flavors = rules
            .flat_map(|rule| rule.options.flavors())
            .map(|per_flavor| per_flavor.flavor);
        flavors
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    /// A caller with the least rights, for a client that is finding out which flavour to use.
    pub fn anonymous_caller(&self, peer: &Peer) -> ExportCaller {
        self.access
            .credentials()
            .caller(peer, Options::default(), None)
    }
}
