//! The end of a process that does not take the time to drop its files.

use super::*;

impl Exports {
    /// Does what dropping the exports and all their nodes would do for the next server, and frees
    /// nothing. No request may run afterwards. It may wait for any disk.
    pub fn finish(&self, may_wait: MayWait) {
        may_wait.check();
        self.watcher.stop_gate();
        let recorded = self.cache.nodes_where(|it| it.fs().registry().is_some());
        recorded.iter().for_each(Node::update_record);
        for fs in self.filesystems.live() {
            fs.pools().closers().finish();
        }
        self.filesystems.finish_records();
        self.names.finish();
    }
}
