use std::collections::HashMap;

use bytes::Bytes;
use nfs4_wire::{
    ExistingLockOwner, FileHandle, FreeStateIdArgs, LockArgs, LockDenied, LockResult, LockTArgs,
    LockType, LockUArgs, LockUResult, Locker, NewLockOwner, OpCode, ReleaseLockOwnerArgs, StateId,
    StateOwner,
};

use crate::op::put_fh;
use crate::{Client, Error, OpenFile, OpenOwner, Reply, Result, seqid};

/// A lock owner. A length of `u64::MAX` reaches to the end of the file.
#[derive(Debug)]
pub struct LockOwner {
    pub client: Client,
    pub owner: StateOwner,
    /// The seqid of the next request.
    pub seqid: u32,
    /// Whether its LOCKs reclaim, as after a server restart.
    pub reclaim: bool,
    /// Lock stateids, by the open that they came from.
    stateids: HashMap<[u8; 12], StateId>,
}

impl Client {
    pub fn lock_owner(&self, name: impl Into<Bytes>) -> LockOwner {
        LockOwner {
            client: self.clone(),
            owner: self.state_owner(name),
            seqid: 0,
            reclaim: false,
            stateids: HashMap::new(),
        }
    }
}

impl LockOwner {
    /// The lock stateid for a file that this owner has locked.
    pub fn stateid(&self, file: &OpenFile) -> Option<StateId> {
        self.stateids.get(&file.stateid.other).copied()
    }

    /// Locks a range of a file that `opener` has open. The first lock uses one of its seqids.
    pub async fn lock(
        &mut self,
        opener: &mut OpenOwner,
        file: &OpenFile,
        lock_type: LockType,
        offset: u64,
        length: u64,
    ) -> Result<StateId> {
        let existing = self.stateid(file);
        let locker = match existing {
            Some(lock_stateid) => Locker::Existing(ExistingLockOwner {
                lock_stateid,
                lock_seqid: self.seqid,
            }),
            None => Locker::New(NewLockOwner {
                open_seqid: opener.seqid,
                open_stateid: file.stateid,
                lock_seqid: self.seqid,
                owner: self.owner.clone(),
            }),
        };
        let args = LockArgs {
            lock_type,
            reclaim: self.reclaim,
            offset,
            length,
            locker,
        };
        let ops = [put_fh(&file.handle), args.into()];
        let compound = self.client.compound(ops).await?;
        seqid::advance(&mut self.seqid, OpCode::LOCK, &compound);
        if existing.is_none() {
            seqid::advance(&mut opener.seqid, OpCode::LOCK, &compound);
        }
        let stateid = Reply::check(compound)?.get::<LockResult>()?.stateid;
        self.stateids.insert(file.stateid.other, stateid);
        Ok(stateid)
    }

    pub async fn unlock(&mut self, file: &OpenFile, offset: u64, length: u64) -> Result<StateId> {
        let stateid = self.stateid(file).ok_or(Error::NoLockState)?;
        let args = LockUArgs {
            lock_type: LockType::Write,
            seqid: self.seqid,
            stateid,
            offset,
            length,
        };
        let ops = [put_fh(&file.handle), args.into()];
        let compound = self.client.compound(ops).await?;
        seqid::advance(&mut self.seqid, OpCode::LOCKU, &compound);
        let stateid = Reply::check(compound)?.get::<LockUResult>()?.stateid;
        self.stateids.insert(file.stateid.other, stateid);
        Ok(stateid)
    }

    /// LOCKT: returns the conflicting lock, if any.
    pub async fn test(
        &self,
        file: &FileHandle,
        lock_type: LockType,
        offset: u64,
        length: u64,
    ) -> Result<Option<LockDenied>> {
        let args = LockTArgs {
            lock_type,
            offset,
            length,
            owner: self.owner.clone(),
        };
        match self.client.run([put_fh(file), args.into()]).await {
            Ok(_) => Ok(None),
            Err(error) => error.denied().cloned().map(Some).ok_or(error),
        }
    }

    /// Has the server forget this owner, before its files are closed: RELEASE_LOCKOWNER in 4.0,
    /// FREE_STATEID later.
    pub async fn release(&mut self) -> Result<()> {
        if self.client.minor() == 0 {
            let owner = self.owner.clone();
            let release = ReleaseLockOwnerArgs { owner };
            self.client.run([release.into()]).await?;
            self.stateids.clear();
        }
        for (open, stateid) in self.stateids.clone() {
            let free = FreeStateIdArgs { stateid };
            self.client.run([free.into()]).await?;
            self.stateids.remove(&open);
        }
        Ok(())
    }
}
