//! OPEN: reserve a share, let the server do its work, commit.

use crate::client::Pinned;
use crate::open_state::{Open, Phase};
use crate::sync::Held;
use crate::{Error, FileKey, Host, Modes, OpenOwner, Result, Share, StateId, StateManager};

/// The result of OPEN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opened {
    /// The open's stateid.
    pub stateid: StateId,
    /// `OPEN4_RESULT_CONFIRM`.
    pub needs_confirm: bool,
}

/// A share that is held while the server opens the file. Dropping it rolls the OPEN back.
///
/// It holds up only its own owner's other operations on the same file.
#[must_use]
pub struct Reservation<H: Host> {
    open: Held<Open<H>>,
    /// What is counted in the file's shares, beyond the open's own.
    reserved: Option<Share>,
    /// Whether the open goes if this is dropped.
    provisional: bool,
    client: Pinned<H>,
}

impl<H: Host> Reservation<H> {
    /// The file's attachment.
    pub fn file(&self) -> &H::File {
        self.open.file.attachment()
    }

    /// Grants the open, or upgrades the one that the owner has.
    pub fn commit(mut self) -> Opened {
        let needs_confirm = self.open.owner.as_ref().is_some_and(|owner| {
            let mut owner = owner.state.lock();
            if !owner.confirmed {
                owner.unconfirmed_open = Some(self.open.serial);
            }
            !owner.confirmed
        });
        let added = self.reserved.take().unwrap_or_default();
        let mut state = self.open.state.lock();
        let before = state.share;
        state.share = state.history.widen(before, added);
        if !std::mem::take(&mut self.provisional) {
            let mut file = self.open.file.state.lock();
            file.shares.add(state.share);
            file.shares.remove(before);
            file.shares.remove(added);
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
            self.open.file.state.lock().shares.remove(share);
        }
        if self.provisional {
            self.open.destroy(&self.client, false);
        }
    }
}

impl<H: Host> StateManager<H> {
    /// The second step of OPEN, after [`admit_open`](Self::admit_open), once the file is known
    /// and before it is truncated. Waits for the same owner's other operations on this file.
    ///
    /// `attach` is called if the file has no state. If two OPENs race, one result is dropped.
    ///
    /// # Errors
    /// [`Error::Inval`] for no access, or [`Error::ShareDenied`]. The owner's own open conflicts
    /// like any other (RFC 7530 section 9.9).
    pub async fn reserve(
        &self,
        owner: OpenOwner<'_, H>,
        file: FileKey,
        share: Share,
        attach: impl FnOnce() -> H::File,
    ) -> Result<Reservation<H>> {
        if share.access == Modes::NONE {
            return Err(Error::Inval);
        }
        let (client, name, owner) = match owner {
            OpenOwner::Session(slot, name) => (&slot.session.client, name, None),
            OpenOwner::Turn(turn) => (&*turn.client, &*turn.owner.name, Some(&*turn.owner)),
        };
        let file_use = self.files.join(file, attach);
        let (open, provisional) = loop {
            let existing = {
                let mut tables = client.tables.lock();
                match tables.find_open(name, file) {
                    Some(open) => open,
                    None => {
                        let open =
                            Held::new(Open::new(tables.new_serial(), name, owner, file_use.keep()));
                        tables.insert_open(&open);
                        break (open, true);
                    }
                }
            };
            let open = Held::acquire(existing).await;
            if open.state.lock().phase != Phase::Closed {
                break (open, false);
            }
        };

        let mut reservation = Reservation {
            open,
            reserved: None,
            provisional,
            client: Pinned::again(client),
        };
        let mut file = reservation.open.file.state.lock();
        if file.shares.conflicts(share, Share::default()) {
            return Err(Error::ShareDenied);
        }
        file.shares.add(share);
        drop(file);
        reservation.reserved = Some(share);
        Ok(reservation)
    }
}
