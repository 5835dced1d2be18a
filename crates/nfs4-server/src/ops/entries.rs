//! REMOVE, RENAME and LINK.

use nfs4_export::{Name, Node, Role};
use nfs4_wire::{LinkArgs, RemoveArgs, RenameArgs};

use super::change_info;
use crate::compound::{Compound, Outcome};
use crate::host;

impl Compound<'_> {
    pub(crate) async fn remove(&mut self, args: RemoveArgs) -> Outcome {
        let (caller, directory) = self.current_on_worker().await?;
        let mut victim = None;
        let removed =
            self.exports
                .remove(caller, &directory, Name::new(&args.name)?, |file, _, _| {
                    self.keep_if_open(victim.insert(file.clone()))
                })?;
        self.after_unlinking(victim);
        removed.flush.await?;
        self.reply.put(&change_info(removed.directory_change));
        Ok(())
    }

    pub(crate) async fn rename(&mut self, args: RenameArgs) -> Outcome {
        let source = self.node(self.saved()?).await?;
        let (caller, target) = self.current_on_worker().await?;
        let old = (&source, Name::new(&args.old_name)?);
        let new = (&target, Name::new(&args.new_name)?);
        let mut victim = None;
        let renamed = self
            .exports
            .rename(caller, old, new, |file, role, _| match role {
                Role::Unlinked => self.keep_if_open(victim.insert(file.clone())),
                Role::Moved => Ok(()),
            })?;
        self.after_unlinking(victim);
        renamed.flush.await?;
        self.reply.put(&change_info(renamed.source_change));
        self.reply.put(&change_info(renamed.target_change));
        Ok(())
    }

    pub(crate) async fn link(&mut self, args: LinkArgs) -> Outcome {
        let file = self.node(self.saved()?).await?;
        let (caller, directory) = self.current_on_worker().await?;
        let linked = self
            .exports
            .link(caller, &file, &directory, Name::new(&args.name)?)?;
        linked.flush.await?;
        self.reply.put(&change_info(linked.directory_change));
        Ok(())
    }

    /// Whoever has a file open goes on using it after it loses its name.
    fn keep_if_open(&self, file: &Node) -> nfs4_export::Result<()> {
        let open = self.state.file(host::file_key(file.key()));
        open.map_or(Ok(()), |open| open.keep(file))
    }

    /// An OPEN that came since the first look has either seen the file gone or is seen now.
    fn after_unlinking(&self, victim: Option<Node>) {
        if let Some(file) = victim {
            // With no pin to spare that open goes stale, as after a local removal.
            let _ = self.keep_if_open(&file);
            self.exports.release(file);
        }
    }
}
