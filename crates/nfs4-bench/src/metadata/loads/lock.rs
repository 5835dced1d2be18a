//! Each owner locks and unlocks the first byte of a file of its own.

use anyhow::{Result, ensure};
use nfs4_client::{LockOwner, Open, OpenFile, OpenOwner};
use nfs4_wire::{LockType, StateId};

use crate::metadata::run::{Stream, User};
use crate::retry::retry;

pub(super) struct Locker {
    opener: OpenOwner,
    owner: LockOwner,
    file: OpenFile,
}

impl Stream for Locker {
    async fn prepare(user: User) -> Result<Self> {
        let mut opener = user.client.open_owner(user.local.name.clone());
        let name = &user.local.files[0].name;
        let file = retry!(opener.open(&user.directory, name, Open::read_write()))?;
        // A client that holds a delegation would keep its locks to itself.
        if let Some(delegation) = file.result.delegation.stateid() {
            retry!(user.client.return_delegation(&file.handle, delegation))?;
        }
        let owner = user.client.lock_owner(user.local.name);
        Ok(Self {
            opener,
            owner,
            file,
        })
    }

    async fn step(&mut self) -> Result<u64> {
        let (locked, unlocked) = (self.lock().await?, self.unlock().await?);
        ensure!(
            unlocked.other == locked.other && unlocked.seqid > locked.seqid,
            "LOCKU turned {locked:?} into {unlocked:?}"
        );
        Ok(1)
    }

    /// Checks that another owner sees the lock come and go.
    async fn finish(mut self) -> Result<()> {
        ensure!(!self.blocks_others().await?, "LOCKU left the lock in place");
        self.lock().await?;
        ensure!(self.blocks_others().await?, "LOCK keeps nobody out");
        self.unlock().await?;
        retry!(self.owner.release())?;
        Ok(retry!(self.opener.close(&self.file))?)
    }
}

impl Locker {
    async fn lock(&mut self) -> Result<StateId> {
        let (owner, opener, file) = (&mut self.owner, &mut self.opener, &self.file);
        Ok(retry!(owner.lock(opener, file, LockType::Write, 0, 1))?)
    }

    async fn unlock(&mut self) -> Result<StateId> {
        Ok(retry!(self.owner.unlock(&self.file, 0, 1))?)
    }

    async fn blocks_others(&self) -> Result<bool> {
        let other = self.owner.client.lock_owner("onlooker");
        Ok(retry!(other.test(&self.file.handle, LockType::Write, 0, 1))?.is_some())
    }
}
