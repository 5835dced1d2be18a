//! OPEN (RFC 8881 section 18.16): admit the client, reserve a share, let the server open the file,
//! and commit. No mutex is held while the server works.

mod delegation;

use super::*;
use crate::client::{PinShard, Pinned};
use crate::file::FileAccess;
use crate::stateid::{FoundOpen, Open};
use crate::sync::{AtomicBool, Ordering};

/// An OPEN that has been admitted, so the server may look up or create its file.
pub struct PendingOpen<'a, H: Host> {
    requester: Requester<'a, H>,
    client: &'a Arc<Client<H>>,
    owner: &'a [u8],
    claim: Claim,
    /// The file that this OPEN has made, during the grace period.
    created: Option<FileKey>,
    promise: Option<PromisedOpen<H>>,
}

impl<H: Host> PendingOpen<'_, H> {
    /// How its client introduced itself, which a restart of the server does not change.
    pub fn client_owner(&self) -> ClientOwner<'_> {
        ClientOwner {
            name: &self.client.name.bytes,
            verifier: self.client.verifier,
        }
    }

    /// The access to `file` that `user` has been permitted before, and so needs no check for: when
    /// it got the delegation of a [`Claim::Delegated`], or for a [`Claim::Reclaim`] when it opened
    /// the file, if that is on record.
    pub fn permitted_access(&self, file: FileKey, user: u32) -> Modes {
        let client = self.client;
        match self.claim {
            Claim::New => Modes::NONE,
            Claim::Reclaim => {
                let users = (client.recovery).users(&client.reclaim, file, Some(self.owner));
                let own = users.iter().filter(|it| it.user == user);
                own.fold(Modes::NONE, |all, it| all | it.access())
            }
            Claim::Delegated(stateid) => match client.stateids.get_in(stateid, file) {
                Ok(State::Delegation(delegation)) => delegation.users.access_of(user),
                _ => Modes::NONE,
            },
        }
    }
}

/// One open's worth of a client's limit, set aside for an OPEN that is about to make its file.
struct PromisedOpen<H: Host> {
    /// Not borrowed, so that a `SeqidGuard` can be finished while its `PendingOpen` is in scope.
    pins: Arc<PinShard<H>>,
    /// The shard of the stateid table that counts the open.
    shard: usize,
    is_used: AtomicBool,
}

impl<H: Host> Drop for PromisedOpen<H> {
    fn drop(&mut self) {
        if !self.is_used.load(Ordering::Relaxed) {
            self.pins.client.stateids.uncount_open(self.shard);
        }
    }
}

/// A share that is held while the server opens the file. Dropping it rolls the OPEN back.
///
/// Only the same owner's other operations on the same file wait for it.
#[must_use]
pub struct Reservation<H: Host> {
    open: AsyncGuard<Open<H>>,
    /// The share that the file counts beyond the open's own.
    reserved: Option<Share>,
    /// Whether the open is new, so that a rollback removes it.
    is_first: bool,
    is_reclaim: bool,
    user: Option<OpenedBy>,
    token: Option<Arc<()>>,
    client: Pinned<H>,
}

/// The result of OPEN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opened {
    /// The open's stateid.
    pub stateid: StateId,
    /// `OPEN4_RESULT_CONFIRM`.
    pub needs_confirm: bool,
}

impl<H: Host> Reservation<H> {
    /// The file's attachment.
    pub fn file(&self) -> &H::File {
        &self.open.file.attachment
    }

    /// Whether the owner has no open of the file yet.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// Notes the user who has been permitted this OPEN, for
    /// [`IoPermit::access_of`](crate::IoPermit::access_of) and
    /// [`revoke_unless`](crate::admin::Clients::revoke_unless). A delegation that is offered
    /// afterwards has that user too.
    pub fn permitted_to(&mut self, user: OpenedBy) {
        self.user = Some(user);
    }

    /// Has the open keep `token` until it ends, in place of any other. So does a delegation that is
    /// offered afterwards. A weak reference then tells the server whether either remains.
    pub fn keep(&mut self, token: Option<Arc<()>>) {
        self.token = token;
    }

    fn add_user_to(&self, users: &mut Users, token: Option<Arc<()>>) {
        if let (Some(user), Some(share)) = (self.user, self.reserved) {
            users.add(user, share.access);
        }
        users.keep(token);
    }

    /// Grants the open, or upgrades the one that the owner has.
    pub fn commit(mut self) -> Opened {
        let (open, token) = (&self.open, self.token.take());
        let needs_confirm =
            (open.owner.as_ref()).is_some_and(|it| it.commit_open(open.serial, self.is_reclaim));
        if self.user.is_some() || token.is_some() {
            open.with_users(|users| self.add_user_to(users, token));
        }
        let phase = match needs_confirm {
            true => OpenPhase::Unconfirmed,
            false => OpenPhase::Usable,
        };
        self.is_first = false;
        let reserved = self.reserved.take().unwrap_or_default();
        let stateid = open.commit(&self.client.stateids, reserved, phase);
        let (recovery, status) = (&self.client.recovery, &self.client.reclaim);
        // Also an open that the client had left to a reclaimed delegation.
        if status.may_reclaim() && recovery.grace.is_on() {
            let held = HeldState::Open(open.state().share);
            recovery.note_held(status, open.file.key, Some(&open.owner_name), held);
        }
        Opened {
            stateid,
            needs_confirm,
        }
    }
}

impl<H: Host> Drop for Reservation<H> {
    fn drop(&mut self) {
        if let Some(share) = self.reserved {
            (self.open.file).replace_shares(self.client.id, &[share], None);
        }
        if self.is_first {
            (self.client.stateids).remove_open(&self.open, OpenEnd::Discard);
        }
    }
}

impl<H: Host> StateManager<H> {
    /// The first step of OPEN, before anything is looked up or created. `owner` is the open owner's
    /// name. A client's first OPEN waits here until its record is stored. With
    /// [`early_grace`](crate::Config::early_grace), [`reserve`](Self::reserve) decides whether a new
    /// open waits for the grace period's end.
    ///
    /// # Errors
    /// For new state [`Error::Grace`], also before a 4.1 client's RECLAIM_COMPLETE. For a reclaim
    /// [`Error::NoGrace`], or [`Error::ReclaimBad`] if the client is not on record.
    /// [`Error::ServerFault`] if the record cannot be stored, and [`Error::BadSeqId`] for a 4.0 guard
    /// of another owner.
    pub async fn admit_open<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        owner: &'a [u8],
        claim: Claim,
    ) -> Result<PendingOpen<'a, H>> {
        let requester = requester.into();
        let client = requester.sequenced_client()?;
        if (requester.seqid_guard()).is_some_and(|it| *it.owner.name != *owner) {
            return Err(Error::BadSeqId);
        }
        self.admit(client, claim, requester.now()).await?;
        Ok(PendingOpen {
            requester,
            client,
            owner,
            claim,
            created: None,
            promise: None,
        })
    }

    /// Call this before an OPEN makes its file, so that [`reserve`](Self::reserve) will not refuse
    /// the OPEN for a limit or for the client's record, and leave the file behind.
    ///
    /// # Errors
    /// [`Error::Resource`], or [`Error::ServerFault`] if a deny mode cannot be put on record.
    pub async fn prepare_to_create(
        &self,
        open: &mut PendingOpen<'_, H>,
        share: Share,
    ) -> Result<()> {
        let (client, now) = (open.client, open.requester.now());
        if share.deny != Modes::NONE {
            client.record_deny_modes(now).await?;
        }
        if open.promise.is_none() {
            let pins = open.requester.pin_shard()?.clone();
            let shard = client.stateids.shard_for_open(&pins.cursor);
            (client.stateids).count_open(shard, |held| self.check_open_limit(held))?;
            let is_used = AtomicBool::new(false);
            open.promise = Some(PromisedOpen {
                pins,
                shard,
                is_used,
            });
        }
        Ok(())
    }

    fn check_open_limit(&self, held: usize) -> Result<()> {
        self.pressure.check_limit(held, self.config.limits.opens)
    }

    /// Reports that this OPEN has just made `file`, so that no reclaim can name it and
    /// [`early_grace`](crate::Config::early_grace) need hold up nothing on it. Call it before
    /// [`reserve`](Self::reserve), and not for a retried exclusive create that found its file.
    pub fn note_created(&self, open: &mut PendingOpen<'_, H>, file: FileKey) {
        if self.recovery.note_created(file) {
            open.created = Some(file);
        }
    }

    /// The second step of OPEN, once the file is known and before it is truncated. Waits for the
    /// same owner's other operations on this file.
    ///
    /// # Errors
    /// [`Error::Inval`] for no access, [`Error::Resource`], or [`Error::ShareDenied`]; the owner's
    /// own open conflicts like any other (RFC 7530 section 9.9). [`Error::Delay`] while other
    /// clients' delegations are recalled. For a reclaim [`Error::NoGrace`] or
    /// [`Error::ReclaimConflict`]. For a claim under a delegation the errors of its stateid, or
    /// [`Error::Grace`] if it does not cover `share`. With
    /// [`early_grace`](crate::Config::early_grace) also [`Error::Grace`], [`Error::ReclaimBad`] for a
    /// deny mode that is not on record, or [`Error::ServerFault`] if one cannot be put there.
    pub async fn reserve(
        &self,
        pending: &PendingOpen<'_, H>,
        file: FileKey,
        share: Share,
    ) -> Result<Reservation<H>> {
        if share.access == Modes::NONE {
            return Err(Error::Inval);
        }
        let (client, now) = (pending.client, pending.requester.now());
        let is_reclaim = pending.claim == Claim::Reclaim;
        let check_reclaim = || match is_reclaim {
            true => (self.recovery).check_reclaim(&client.reclaim, file, HeldState::Open(share)),
            false => Ok(()),
        };
        let is_new_state = match pending.claim {
            Claim::New => self.config.early_grace && pending.created != Some(file),
            Claim::Reclaim => false,
            // A read delegation does not cover an open for writing.
            Claim::Delegated(stateid) => {
                client.stateids.delegation(stateid, file)?.kind == LockKind::Read
                    && share.usage() == LockKind::Write
            }
        };
        if is_new_state {
            self.check_grace(Some(client), file, Access::Share(share), now)?;
        }
        if self.config.early_grace && share.deny != Modes::NONE {
            if is_reclaim {
                check_reclaim()?;
                client.start_recording_anywhere(Holdings::DENY_MODES, now);
            } else {
                client.record_deny_modes(now).await?;
            }
        }

        let key = client.stateids.open_key(pending.owner, file);
        let owner = pending.requester.seqid_guard().map(|it| &*it.owner);
        let (stateids, pins) = (&client.stateids, pending.requester.pin_shard()?);
        let shard = match &pending.promise {
            Some(promise) => promise.shard,
            None => stateids.shard_for_open(&pins.cursor),
        };
        let admit_new = || match &pending.promise {
            Some(promise) if !promise.is_used.swap(true, Ordering::Relaxed) => Ok(()),
            _ if is_reclaim => stateids.count_open(shard, |_| Ok(())),
            _ => stateids.count_open(shard, |held| self.check_open_limit(held)),
        };
        let mut file_use = self.files.join(file);
        let (open, is_first) = loop {
            let found = stateids.find_or_add_open(key, owner, &mut file_use, shard, admit_new)?;
            let open = match found {
                FoundOpen::New(open) => break (open, true),
                FoundOpen::Existing(open) => open,
            };
            let open = AsyncGuard::acquire(open).await;
            if open.state().phase != OpenPhase::Closed {
                break (open, false);
            }
        };
        let mut reservation = Reservation {
            open,
            reserved: None,
            is_first,
            is_reclaim,
            user: None,
            token: None,
            client: Pinned::again(pins),
        };

        let access = FileAccess::new(Some(client.id), share.usage(), share, now);
        let file = &reservation.open.file;
        match self.resolve_conflicts(now, |it| {
            file.try_reserve(client.id, access, it, check_reclaim)
        }) {
            Ok(checked) => checked?,
            Err(Error::ShareDenied) if is_reclaim => {
                check_reclaim().and(Err(Error::ReclaimConflict))?
            }
            Err(conflict) => check_reclaim().and(Err(conflict))?,
        }
        reservation.reserved = Some(share);
        Ok(reservation)
    }
}
