//! The open connections. Only opening and closing one touches this.

use std::sync::{Arc, Weak};

use dashmap::DashMap;

use super::Connection;

#[derive(Default)]
pub(crate) struct Roster(DashMap<u64, Weak<Connection>>);

impl Roster {
    /// Lists a connection from now until `serving` ends.
    pub(super) fn enrol(
        connection: Arc<Connection>,
        serving: impl Future<Output = ()>,
    ) -> impl Future<Output = ()> {
        let roster = &connection.service.connections;
        roster.0.insert(connection.id, Arc::downgrade(&connection));
        async move {
            serving.await;
            connection.service.connections.0.remove(&connection.id);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Has each connection answer the requests that it has read, and then close.
    pub(crate) fn drain(&self) {
        let open: Vec<_> = self.0.iter().filter_map(|it| it.upgrade()).collect();
        open.iter().for_each(|connection| connection.stop_reading());
    }
}
