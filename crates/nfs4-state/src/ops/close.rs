//! The operations that change an open by its stateid: OPEN_CONFIRM, OPEN_DOWNGRADE and CLOSE.

use crate::open_state::{Open, Phase};
use crate::sync::AsyncGuard;
use crate::{Caller, Error, FileKey, Host, Result, Share, StateId, StateManager, Turn};

/// Waits for the caller's open of `file`, and checks the stateid once nothing else can change it.
pub(crate) async fn hold<H: Host>(
    caller: Caller<'_, H>,
    stateid: StateId,
    file: FileKey,
    phase: Phase,
) -> Result<AsyncGuard<Open<H>>> {
    let client = caller.client();
    let open = client.open(stateid)?;
    if !caller.is_owner(open.owner.as_ref()) || open.file.key != file {
        return Err(Error::BadStateId);
    }
    let open = AsyncGuard::acquire(open).await;
    open.state
        .lock()
        .check(stateid, client.uses_sessions(), phase)?;
    Ok(open)
}

impl<H: Host> StateManager<H> {
    /// OPEN_CONFIRM.
    ///
    /// # Errors
    /// [`Error::OldStateId`], or [`Error::BadStateId`], also if the owner is already confirmed.
    pub async fn open_confirm(
        &self,
        turn: &Turn<H>,
        stateid: StateId,
        file: FileKey,
    ) -> Result<StateId> {
        let open = hold(Caller::Turn(turn), stateid, file, Phase::Unconfirmed).await?;
        let mut owner = turn.owner.state.lock();
        owner.confirmed = true;
        owner.unconfirmed_open = None;
        let mut state = open.state.lock();
        state.phase = Phase::Usable;
        Ok(StateId {
            seqid: state.advance(),
            ..stateid
        })
    }

    /// OPEN_DOWNGRADE.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], or [`Error::Inval`] unless `share` is the
    /// union of some of the OPENs behind the stateid.
    pub async fn open_downgrade<'a>(
        &self,
        caller: impl Into<Caller<'a, H>>,
        stateid: StateId,
        file: FileKey,
        share: Share,
    ) -> Result<StateId> {
        let caller = caller.into();
        let client = caller.client().id;
        let open = hold(caller, stateid, file, Phase::Usable).await?;
        let mut state = open.state.lock();
        state.history.narrow(share)?;
        open.users.lock().narrow(share.access);
        caller.client().count_deny_modes(state.share, share);
        let mut file = open.file.state.lock();
        file.shares.add(client, share);
        file.shares
            .remove(client, std::mem::replace(&mut state.share, share));
        Ok(StateId {
            seqid: state.advance(),
            ..stateid
        })
    }

    /// CLOSE, which also releases the locks taken through the open. Gives the stateid to answer
    /// with. If this was the file's last state, its attachment is dropped here.
    ///
    /// # Errors
    /// [`Error::BadStateId`], [`Error::OldStateId`], or [`Error::Delay`] if it takes a thread that
    /// [may wait](Host::may_wait).
    pub async fn close<'a>(
        &self,
        caller: impl Into<Caller<'a, H>>,
        stateid: StateId,
        file: FileKey,
    ) -> Result<StateId> {
        let caller = caller.into();
        let open = hold(caller, stateid, file, Phase::Usable).await?;
        if self.is_long_to_release(caller.client(), &open) && !H::may_wait() {
            return Err(Error::Delay);
        }
        let answer = match caller {
            // RFC 8881 section 18.2.4.
            Caller::Session(_) => StateId::INVALID,
            Caller::Turn(_) => StateId {
                seqid: open.state.lock().advance(),
                ..stateid
            },
        };
        self.release_locks(caller.client(), &open);
        open.destroy(caller.client(), true);
        if let Caller::Turn(turn) = caller {
            // 4.0 has no FREE_STATEID.
            (turn.client).review_admin_revoked(|all| all.forget_locks_of_open(open.serial));
        }
        Ok(answer)
    }
}
