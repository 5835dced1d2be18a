//! Calls in any order, under any settings: clients that break the rules, requests that stay in
//! flight or are dropped, storage that fails, and an administrator. No answer is predicted, but the
//! state must never hold a conflict, and in the end nothing may be left.
//! The fuzz target `state` includes this module too.

mod checks;
mod clients;
mod requests;
mod step;
mod surroundings;
mod turns;

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;

use clients::Client;
use nfs4_state::mirror::MirrorGuard;
use step::{Args, CLIENTS, Settings, Step};
use turns::InFlight;

use crate::fixture::*;

/// One run of the server.
struct World<'a> {
    server: &'a Server,
    clients: &'a mut [Client; CLIENTS],
    seen: &'a mut Outcomes,
    background: &'a Background<'a>,
    in_flight: Vec<InFlight>,
    permits: Vec<IoPermit<'a, Test>>,
    mirror_guard: Option<MirrorGuard<'a, Test>>,
    has_storage_failed: bool,
}

/// The server's other threads.
struct Background<'a> {
    server: &'a Server,
    is_paused: std::cell::Cell<bool>,
    backlog: RefCell<Vec<Event>>,
}

/// Panics if the manager goes wrong.
pub fn check(input: &[Encoded], seen: &mut Outcomes) {
    let (mut server, mut clients) = (Server::new(), <[Client; CLIENTS]>::default());
    let mut runs = input
        .chunk_by(|_, next| !Step::is_restart(*next))
        .peekable();
    while let Some((&first, steps)) = runs.next().and_then(<[_]>::split_first) {
        let next = Settings::decode(first).restart(&server);
        let token = std::mem::replace(&mut server, next).token;
        assert_eq!(Arc::strong_count(&token), 1, "state outlives its manager");
        clients.iter_mut().for_each(Client::disconnect);
        let mut world = World {
            server: &server,
            clients: &mut clients,
            seen,
            background: &Background {
                server: &server,
                is_paused: false.into(),
                backlog: RefCell::default(),
            },
            in_flight: Vec::new(),
            permits: Vec::new(),
            mirror_guard: None,
            has_storage_failed: false,
        };
        for &step in steps {
            world.take(Step::decode(step));
            world.background.work();
            world.check_state();
        }
        if runs.peek().is_none() {
            world.check_that_nothing_is_left();
        }
    }
}

impl World<'_> {
    fn take(&mut self, step: Step) {
        match step {
            Step::Manage(verb, args) => self.manage(verb, args),
            Step::Request(verb, args) => {
                let result = self.request(verb, args);
                self.seen.note(format_args!("{verb:?} {result:?}"));
                match result {
                    Err(Error::ServerFault) => assert!(self.has_storage_failed),
                    Err(GAVE_UP) => self.seen.note("dropped a waiting request"),
                    Err(Error::BadSession | Error::Expired | Error::StaleClientId) => {
                        self.clients[args.who].disconnect();
                    }
                    _ => {}
                }
            }
            Step::Surroundings(verb, args) => self.change_surroundings(verb, args),
        }
    }
}

/// Stands for a request that was dropped as it waited. No request here gets this error otherwise.
const GAVE_UP: Error = Error::NotSame;

impl Background<'_> {
    fn work(&self) {
        let (state, mut backlog) = (&self.server.state, self.backlog.borrow_mut());
        loop {
            backlog.extend(self.server.events());
            if self.is_paused.get() {
                return;
            }
            let mut has_worked = false;
            backlog.retain(|event| {
                match *event {
                    Event::TearDown(client) => state.clients().tear_down(client),
                    Event::UpdateMirror(file)
                        if poll(pin!(state.update_mirror(file))).is_ready() => {}
                    Event::UpdateMirror(_) => return true,
                    _ => return false,
                }
                has_worked = true;
                false
            });
            if !has_worked {
                return;
            }
        }
    }

    /// Runs a future beside the other threads, and drops it if it goes on waiting.
    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let mut future = pin!(future);
        for _ in 0..4 {
            if let std::task::Poll::Ready(output) = poll(future.as_mut()) {
                return Ok(output);
            }
            self.work();
        }
        Err(GAVE_UP)
    }
}
