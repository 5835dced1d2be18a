//! The names of uids on this host. A thread looks them up, since the name service can hang.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nfs4_server::Escaped;
use nix::unistd::{Uid, User};
use parking_lot::{Condvar, Mutex};

use crate::process::threads;

/// Under AUTH_SYS a client can send any number of uids.
const MAX_KNOWN: usize = 10_000;
const MAX_QUEUED: usize = 1000;

/// Escaped names, by uid.
pub type Names = HashMap<u32, String>;

#[derive(Clone)]
enum Lookup {
    Running,
    Ended(Option<String>),
}

pub struct UserNames {
    queue: mpsc::SyncSender<u32>,
    shared: Arc<(Mutex<HashMap<u32, Lookup>>, Condvar)>,
}

impl UserNames {
    pub fn start() -> io::Result<Self> {
        Self::with(|uid| Some(User::from_uid(Uid::from_raw(uid)).ok()??.name))
    }

    fn with(look_up: impl Fn(u32) -> Option<String> + Send + 'static) -> io::Result<Self> {
        let (queue, queued) = mpsc::sync_channel(MAX_QUEUED);
        let shared = Arc::default();
        let names = Self { queue, shared };
        let shared = Arc::clone(&names.shared);
        threads::start("names", move || {
            let (lookups, ended) = &*shared;
            for uid in queued {
                let name = look_up(uid).map(|name| Escaped(name.as_bytes()).to_string());
                lookups.lock().insert(uid, Lookup::Ended(name));
                ended.notify_all();
            }
        })?;
        Ok(names)
    }

    /// The names that are known. It waits up to `patience`, and only for uids that are new.
    pub fn of(&self, uids: &[u32], patience: Duration) -> Names {
        let (lookups, ended) = &*self.shared;
        let mut lookups = lookups.lock();
        if lookups.len() > MAX_KNOWN {
            lookups.clear();
        }
        let mut last_asked = None;
        for &uid in uids {
            if !lookups.contains_key(&uid) && self.queue.try_send(uid).is_ok() {
                lookups.insert(uid, Lookup::Running);
                last_asked = Some(uid);
            }
        }
        if let Some(uid) = last_asked {
            let is_running = |it: &mut HashMap<_, _>| matches!(it[&uid], Lookup::Running);
            ended.wait_while_for(&mut lookups, is_running, patience);
        }
        let name = |uid: &u32| match lookups.get(uid)? {
            Lookup::Ended(name) => Some((*uid, name.clone()?)),
            Lookup::Running => None,
        };
        uids.iter().filter_map(name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_service_that_hangs_only_delays_the_names() {
        let (answer, answers) = mpsc::channel();
        let names = UserNames::with(move |_| answers.recv().ok()).unwrap();
        let for_ever = Duration::from_secs(3600);
        assert!(names.of(&[7], Duration::from_millis(1)).is_empty());
        assert!(names.of(&[7], for_ever).is_empty());

        answer.send("ann".into()).unwrap();
        answer.send("b\x1b[2J".into()).unwrap();
        let found = names.of(&[7, 8], for_ever);
        assert_eq!([&found[&7], &found[&8]], ["ann", r"b\x1b[2J"]);
    }
}
