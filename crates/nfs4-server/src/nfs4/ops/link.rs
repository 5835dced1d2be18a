//! LINK (RFC 8881 section 18.9).

use super::*;

impl Compound<'_> {
    pub(crate) async fn link(&mut self, args: LinkArgs) -> Outcome {
        let file = self.disk.node(self.handles.saved()?).await?;
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        let name = Name::new(&args.name)?;
        let adding = self.begin_directory_change(&directory, Precondition::Lacks(name), may_wait);
        let adding = adding.await?;
        let changing = self
            .recall_for_change(&file, &directory, None, may_wait)
            .await?;
        let (exports, observer) = (self.exports, self.name_observer());
        let linked = exports.link(caller, &file, &directory, name, observer, may_wait)?;
        drop(changing);
        self.end_directory_change(adding, linked.directory_change.after);
        linked.flush.await?;
        self.reply.put(&change_info(linked.directory_change));
        Ok(())
    }
}
