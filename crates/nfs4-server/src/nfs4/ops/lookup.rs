//! LOOKUP (RFC 8881 section 18.13).

use super::*;

impl Compound<'_> {
    /// Finds an entry of the current directory.
    pub(crate) async fn find(&self, name: &[u8]) -> Outcome<Node> {
        let current = self.current()?;
        let (directory, name) = (self.disk.node(current).await?, Name::new(name)?);
        let (exports, recent) = (self.exports, self.disk.recent_status());
        let lookup = |wait| exports.lookup_with(&current.caller, &directory, name, recent, wait);
        Ok(self.disk.call(current, lookup).await?)
    }

    pub(crate) async fn lookup(&mut self, args: LookupArgs) -> Outcome {
        let node = self.hide_if_wrongsec(self.find(&args.name).await)?;
        self.cross_to(node)
    }

    /// A client with the wrong flavour must not learn which names exist.
    pub(super) fn hide_if_wrongsec(&self, found: Outcome<Node>) -> Outcome<Node> {
        let is_hidden = self.current()?.needs_other_flavor;
        match found {
            Err(_) if is_hidden => Err(Status::WRONGSEC.into()),
            found => found,
        }
    }
}
