//! Requests that wait for a rate limit, while their connection goes on serving its other users.

use super::load::Throttled;
use super::{Connection, RequestLoad};

impl Connection {
    /// Keeps a request from stopping the reader, until the result is dropped.
    pub(crate) fn throttle<'a>(&'a self, request: &'a RequestLoad, uid: u32) -> Throttled<'a> {
        self.slot_users.note_throttled(uid);
        let throttled = self.load.throttle(request);
        self.note_progress();
        throttled
    }

    /// If not, a WRITE runs at once, and only [its reply waits](RequestLoad::delay_reply).
    pub(crate) fn has_room_for_throttled_data(&self) -> bool {
        self.load.has_room_for_throttled_data()
    }

    pub(crate) fn has_room_to_set_aside(&self) -> bool {
        self.load.has_room_to_set_aside()
    }

    /// For a request that has run. If its reply is delayed, it is ended, and the load that takes its
    /// place is returned.
    pub(in crate::rpc) async fn wait_before_replying(
        &self,
        request: &RequestLoad,
    ) -> Option<RequestLoad> {
        let delays = request.take_reply_delays();
        if delays.is_empty() {
            return None;
        }
        let reply = RequestLoad::new(0);
        let throttled = self.load.throttle(&reply);
        self.load.end(request);
        self.note_progress();
        for delay in delays {
            let _ = delay.await;
        }
        drop(throttled);
        Some(reply)
    }
}
