//! What happens outside any request: time, storage, local programs and the administrator.

use std::sync::atomic::Ordering::Relaxed;

use super::clients::Kind;
use super::step::{CLIENTS, Change, Request};
use super::{Args, World};
use crate::fixture::*;

impl World<'_> {
    pub(super) fn change_surroundings(&mut self, verb: Change, args: Args) {
        let (server, background) = (self.server, self.background);
        let (state, now, client) = (&server.state, server.now(), &self.clients[args.who]);
        let (clients, file) = (state.clients(), state.file(args.file));
        match (verb, client.id, file) {
            (Change::Time, ..) => self.pass_time(args),
            (Change::Storage, ..) => {
                let (works, stalls, fails) = (Storage::Working, Storage::Stalled, Storage::Failing);
                let storage = args.choose([works, works, stalls, fails]);
                self.has_storage_failed |= storage == fails;
                server.set_storage(storage);
            }
            (Change::Background, ..) => background.is_paused.set(args.flag(0)),
            (Change::Memory, ..) => state.set_memory_pressure(args.flag(0)),
            (Change::Exports, ..) => self.change_exports(args),
            (Change::File, _, Some(file)) => {
                file.mirror_may_wait.store(args.flag(0), Relaxed);
                file.is_away.store(args.flag(1), Relaxed);
                let refusals = [None, None, Some(None), Some(Some((args.range, args.kind)))];
                *file.refusal.lock().unwrap() = args.choose(refusals);
            }
            (Change::LocalProgram, ..) => state.recall(args.file, now),
            (Change::Mirror, ..) => {
                if self.mirror_guard.take().is_none() && state.config().defer_long_work {
                    state.request_mirror_update(args.file);
                    let guard = background.wait(state.update_mirror(args.file));
                    self.mirror_guard = guard.unwrap().filter(|_| args.flag(0));
                }
            }
            (Change::Evict, Some(id), _) if args.flag(0) => {
                if background.wait(clients.evict(id, now)) == Ok(Ok(())) {
                    assert!(!clients.is_alive(id, now));
                }
            }
            (Change::Evict, Some(id), _) if args.flag(1) => {
                let was_alive = clients.is_alive(id, now);
                assert!(!(clients.expire(id, now) && was_alive));
            }
            (Change::Evict, ..) => {
                let name = Self::name_of(args.who);
                let _ = background.wait(clients.evict_awaited(name, args.has_sessions(), now));
            }
            (Change::Recall, Some(id), _) if args.flag(0) => {
                state.delegations().recall_some(id, now);
            }
            (Change::Recall, ..) => {
                let files = clients.delegated_files();
                (files.iter()).for_each(|it| clients.recall_delegations(it, now));
                assert!(clients.list_delegations().iter().all(|it| it.is_recalled));
            }
            (Change::Revoke, ..) => {
                if let Some(known) = client.pick(Kind::Delegation, args) {
                    let delegations = state.delegations();
                    let revoked = background.wait(delegations.revoke_durably(known.stateid, now));
                    assert!(revoked.is_err() || !delegations.is_outstanding(known.stateid));
                }
            }
            (Change::EndRequest, ..) => {
                self.permits.pop();
                if let Some(index) = args.pick.checked_rem(self.in_flight.len()) {
                    let request = self.in_flight.swap_remove(index);
                    if request.reservation.is_some() {
                        self.seen.note("committed an OPEN late");
                    }
                    self.finish(request, None);
                }
            }
            (Change::Inspect, ..) => self.check_queries(args),
            (Change::File, _, None) => {}
        }
    }

    /// Then some clients renew their leases.
    fn pass_time(&mut self, args: Args) {
        let seconds = [0, 1, 2, 6, LEASE / 2, LEASE / 2, LEASE + 1, LEASE + 1];
        self.server.advance(args.choose(seconds));
        for who in (0..CLIENTS).filter(|&it| args.flag(it as u8)) {
            if self.clients[who].id.is_some() {
                let _ = self.request(Request::Renew, Args { who, ..args });
            }
        }
        self.server.state.tick(self.server.now());
    }

    /// One user may only read a file, or may not use any.
    fn change_exports(&mut self, args: Args) {
        let (clients, user) = (self.server.state.clients(), args.who as u32);
        let allowed = |file: FileKey, users: &[u32]| match args.flag(0) {
            _ if users != [user] => Modes::BOTH,
            true => Modes::NONE,
            false if file == args.file => Modes::READ,
            false => Modes::BOTH,
        };
        let rule = |file: &FileRef<Test>, by: &OpenedBy| allowed(file.key(), &[by.user]);
        let revoking = clients.revoke_unless(rule, self.server.now());
        let Ok(files) = self.background.wait(revoking) else {
            return;
        };
        if !files.is_empty() {
            self.seen.note("changed the exports of a file in use");
        }
        if !self.has_storage_failed {
            self.check_rights(allowed);
        }
    }
}
