//! OPEN: reserve a share, let the server do its work, commit.

use crate::client::{Client, Pinned};
use crate::file::File;
use crate::open_key::OpenKey;
use crate::open_state::{Open, Phase};
use crate::recovery::{Access, Holdings};
use crate::sync::{Arc, AsyncGuard, AtomicBool, Ordering};
use crate::{
    Admission, Claim, Error, FileKey, Host, LockKind, Modes, OpenOwner, OpenedBy, Result, Share,
    StateId, StateManager,
};

/// The result of OPEN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opened {
    /// The open's stateid.
    pub stateid: StateId,
    /// `OPEN4_RESULT_CONFIRM`.
    pub needs_confirm: bool,
}

/// One open's worth of a client's limit, set aside for an OPEN that is about to make its file.
pub(crate) struct OpenRoom<H: Host> {
    /// Not borrowed, so that a turn can be finished while its admission is in scope.
    client: Arc<Client<H>>,
    is_used: AtomicBool,
}

impl<H: Host> Drop for OpenRoom<H> {
    fn drop(&mut self) {
        if !self.is_used.load(Ordering::Relaxed) {
            self.client.tables.lock().promised_opens -= 1;
        }
    }
}

/// A share that is held while the server opens the file. Dropping it rolls the OPEN back.
///
/// It holds up only its own owner's other operations on the same file.
#[must_use]
pub struct Reservation<H: Host> {
    open: AsyncGuard<Open<H>>,
    /// What is counted in the file's shares, beyond the open's own.
    reserved: Option<Share>,
    /// Whether the open goes if this is dropped.
    provisional: bool,
    is_reclaim: bool,
    /// With the access that it asked for.
    pub(crate) user: Option<(OpenedBy, Modes)>,
    pub(crate) token: Option<std::sync::Arc<()>>,
    client: Pinned<H>,
}

impl<H: Host> Reservation<H> {
    /// The file's attachment.
    pub fn file(&self) -> &H::File {
        self.open.file.attachment()
    }

    /// Notes who has been permitted this OPEN, for [`IoPermit::access_of`](crate::IoPermit::access_of)
    /// and [`StateManager::revoke_unless`]. A delegation that is offered afterwards has that user too.
    pub fn permitted_to(&mut self, user: OpenedBy) {
        self.user = self.reserved.map(|share| (user, share.access));
    }

    /// Has the open keep `token` until it ends, in place of any other, and so a delegation that is
    /// offered afterwards. A weak reference then tells the server whether one of them remains.
    pub fn keep(&mut self, token: Option<std::sync::Arc<()>>) {
        self.token = token;
    }

    /// Whether the owner has no open of the file yet.
    pub fn is_first(&self) -> bool {
        self.provisional
    }

    pub(crate) fn file_state(&self) -> &Arc<File<H>> {
        &self.open.file
    }

    /// Grants the open, or upgrades the one that the owner has.
    pub fn commit(mut self) -> Opened {
        let needs_confirm = self.open.owner.as_ref().is_some_and(|owner| {
            let mut owner = owner.state.lock();
            // A reclaim is never confirmed separately (RFC 7530 section 9.1.11).
            owner.confirmed |= self.is_reclaim;
            if !owner.confirmed {
                owner.unconfirmed_open = Some(self.open.serial);
            }
            !owner.confirmed
        });
        if let Some(user) = self.user {
            self.open.users.lock().add(user);
        }
        if self.token.is_some() {
            self.open.users.lock().keep(self.token.take());
        }
        let added = self.reserved.take().unwrap_or_default();
        let mut state = self.open.state.lock();
        let before = state.share;
        state.share = state.history.widen(before, added);
        self.client.count_deny_modes(before, state.share);
        if !std::mem::take(&mut self.provisional) {
            let mut file = self.open.file.state.lock();
            file.shares.add(self.client.id, state.share);
            file.shares.remove(self.client.id, before);
            file.shares.remove(self.client.id, added);
        }
        state.phase = if needs_confirm {
            Phase::Unconfirmed
        } else {
            Phase::Usable
        };
        let stateid = StateId::new(self.client.id, self.open.serial, state.advance());
        Opened {
            stateid,
            needs_confirm,
        }
    }
}

impl<H: Host> Drop for Reservation<H> {
    fn drop(&mut self) {
        if let Some(share) = self.reserved {
            self.open
                .file
                .state
                .lock()
                .shares
                .remove(self.client.id, share);
        }
        if self.provisional {
            self.open.destroy(&self.client, false);
        }
    }
}

impl<H: Host> StateManager<H> {
    /// Comes before an OPEN makes its file, so that [`reserve`](Self::reserve) will not refuse it for
    /// a limit or for the client's record, and leave the file behind.
    ///
    /// # Errors
    /// [`Error::Resource`], or [`Error::ServerFault`] if a deny mode cannot be put on record.
    pub async fn prepare_to_create(
        &self,
        admission: &mut Admission<'_, H>,
        share: Share,
    ) -> Result<()> {
        let caller = admission.owner.caller();
        let client = caller.client();
        if share.deny != Modes::NONE {
            self.declare(client, Holdings::DENY_MODES, caller.now())
                .await?;
        }
        if admission.room.is_none() {
            let mut tables = client.tables.lock();
            self.check_limit(tables.open_count(), self.config.limits.opens)?;
            tables.promised_opens += 1;
            let is_used = AtomicBool::new(false);
            admission.room = Some(OpenRoom {
                client: client.clone(),
                is_used,
            });
        }
        Ok(())
    }

    /// The second step of OPEN, after [`admit_open`](Self::admit_open), once the file is known
    /// and before it is truncated. Waits for the same owner's other operations on this file.
    ///
    /// # Errors
    /// [`Error::Inval`] for no access, [`Error::Resource`] or [`Error::ShareDenied`].
    /// The owner's own open conflicts
    /// like any other (RFC 7530 section 9.9). [`Error::Delay`] while other clients' delegations
    /// are recalled. For a reclaim [`Error::NoGrace`] or [`Error::ReclaimConflict`], and for a
    /// claim under a delegation the errors of its stateid, or [`Error::Grace`] if it does not cover
    /// `share`. With
    /// [`early_grace`](crate::Config::early_grace) also [`Error::Grace`], [`Error::ReclaimBad`] for a
    /// deny mode that is not on record, or [`Error::ServerFault`] if one cannot be put there.
    pub async fn reserve(
        &self,
        admission: &Admission<'_, H>,
        file: FileKey,
        share: Share,
    ) -> Result<Reservation<H>> {
        if share.access == Modes::NONE {
            return Err(Error::Inval);
        }
        let (client, name, owner) = match admission.owner {
            OpenOwner::Session(slot, name) => (&slot.session.client, name, None),
            OpenOwner::Turn(turn) => (&*turn.client, &*turn.owner.name, Some(&*turn.owner)),
        };
        let now = admission.owner.caller().now();
        if let Claim::Delegated(stateid) = admission.claim
            && client.delegation(stateid, file)?.kind == LockKind::Read
            && share.usage() == LockKind::Write
        {
            // The delegation does not cover this open, so it is new state.
            self.check_grace(Some(client), file, Access::from(share), now)?;
        }
        if self.config.early_grace {
            if admission.claim == Claim::New && admission.created != Some(file) {
                self.check_grace(Some(client), file, Access::from(share), now)?;
            }
            if share.deny != Modes::NONE {
                if admission.claim == Claim::Reclaim {
                    self.check_reclaim(client, file, |listed| listed.covers_share(share))?;
                    self.declare_reclaimed(client, Holdings::DENY_MODES, now);
                } else {
                    self.declare(client, Holdings::DENY_MODES, now).await?;
                }
            }
        }
        let key = OpenKey::new(name, file, &client.hasher);
        let file_use = self.files.join(file);
        let (open, provisional) = loop {
            let existing = {
                let mut tables = client.tables.lock();
                match tables.find_open(key) {
                    Some(open) => open,
                    None => {
                        let room = admission.room.as_ref();
                        if room.is_some_and(|it| !it.is_used.swap(true, Ordering::Relaxed)) {
                            tables.promised_opens -= 1;
                        } else if admission.claim != Claim::Reclaim {
                            self.check_limit(tables.open_count(), self.config.limits.opens)?;
                        }
                        let open = AsyncGuard::new(Open::new(
                            tables.new_serial(),
                            key,
                            owner,
                            file_use.keep(),
                        ));
                        tables.insert_open(&open);
                        break (open, true);
                    }
                }
            };
            let open = AsyncGuard::acquire(existing).await;
            if open.state.lock().phase != Phase::Closed {
                break (open, false);
            }
        };

        let is_reclaim = admission.claim == Claim::Reclaim;
        let mut reservation = Reservation {
            open,
            reserved: None,
            provisional,
            is_reclaim,
            user: None,
            token: None,
            client: Pinned::again(client),
        };
        let way = self.resolve_conflicts(
            &reservation.open.file,
            Some(client.id),
            share.usage(),
            share,
            now,
        );
        if is_reclaim {
            self.check_reclaim(client, file, |listed| listed.covers_share(share))?;
        }
        let mut file = way.map_err(|error| match error {
            Error::ShareDenied if is_reclaim => Error::ReclaimConflict,
            other => other,
        })?;
        file.shares.add(client.id, share);
        drop(file);
        reservation.reserved = Some(share);
        Ok(reservation)
    }
}
