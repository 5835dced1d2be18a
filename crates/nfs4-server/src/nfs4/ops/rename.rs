//! RENAME (RFC 8881 section 18.26).

use nfs4_export::EntryName;

use super::remove::Hook;
use super::*;

impl Compound<'_> {
    pub(crate) async fn rename(&mut self, args: RenameArgs) -> Outcome {
        let source = self.disk.node(self.handles.saved()?).await?;
        let (caller, target, may_wait) = self.current_on_worker().await?;
        let old_name = Name::new(&args.old_name)?;
        let old = EntryName::new(&source, old_name);
        let new = EntryName::new(&target, Name::new(&args.new_name)?);
        self.exports.check_rename(caller, &source, &target)?;
        let removing = self.begin_directory_change(&source, Precondition::Has(old_name), may_wait);
        let removing = removing.await?;
        let adding = match source.key() == target.key() {
            true => None,
            false => {
                Some((self.begin_directory_change(&target, Precondition::None, may_wait)).await?)
            }
        };
        let (exports, observer) = (self.exports, self.name_observer());
        let rename = |hook: Hook<'_>| exports.rename(caller, old, new, observer, may_wait, hook);
        let renamed = self.change_names(may_wait, rename).await?;
        self.end_directory_change(removing, renamed.source_change.after);
        if let Some(adding) = adding {
            self.end_directory_change(adding, renamed.target_change.after);
        }
        renamed.flush.await?;
        self.reply.put(&change_info(renamed.source_change));
        self.reply.put(&change_info(renamed.target_change));
        Ok(())
    }
}
