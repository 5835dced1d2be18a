//! The opens of one file, by which an OPEN finds its owner's earlier open in any shard of its client.

use std::collections::BTreeSet;

use super::File;
use crate::types::{ClientId, Host, Result, Serial};

/// An open's client, the hash of its owner's name, and its serial.
pub(super) type ListedOpen = (ClientId, u32, Serial);

#[derive(Default)]
pub(super) struct FileOpens {
    /// Most files have one open, which needs no allocation.
    one: Option<ListedOpen>,
    rest: BTreeSet<ListedOpen>,
}

pub(crate) enum Listed {
    New(Serial),
    /// This open's owner has a name with the same hash.
    Already(Serial),
}

impl FileOpens {
    #[inline]
    fn find(&self, client: ClientId, hash: u32, except: &[Serial]) -> Option<Serial> {
        let alike = (client, hash, 0)..=(client, hash, Serial::MAX);
        let is_wanted =
            |it: &&ListedOpen| (it.0, it.1) == (client, hash) && !except.contains(&it.2);
        let found = match self.one.as_ref().filter(is_wanted) {
            None if !self.rest.is_empty() => self.rest.range(alike).find(is_wanted),
            found => found,
        };
        found.map(|&(.., serial)| serial)
    }

    #[inline]
    fn insert(&mut self, open: ListedOpen) {
        if let Some(earlier) = self.one.replace(open) {
            self.rest.insert(earlier);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, open: ListedOpen) {
        if self.one.take_if(|it| *it == open).is_none() {
            self.rest.remove(&open);
        }
    }
}

impl<H: Host> File<H> {
    /// The client and serial of up to `most` opens.
    pub(crate) fn opens(&self, most: usize) -> Vec<(ClientId, Serial)> {
        let FileOpens { one, rest } = &self.state.lock().opens;
        let all = one.iter().chain(rest).take(most);
        all.map(|&(client, _, serial)| (client, serial)).collect()
    }

    /// Finds an open of `client` by its owner's `hash`, leaving out those in `except`. If there is
    /// none, lists a new one under the same hold of the mutex.
    pub(crate) fn list_open(
        &self,
        client: ClientId,
        hash: u32,
        except: &[Serial],
        new_serial: impl FnOnce() -> Result<Serial>,
    ) -> Result<Listed> {
        let opens = &mut self.state.lock().opens;
        if let Some(serial) = opens.find(client, hash, except) {
            return Ok(Listed::Already(serial));
        }
        let serial = new_serial()?;
        opens.insert((client, hash, serial));
        Ok(Listed::New(serial))
    }
}
