use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use nfs4_wire::flags::open_result;
use nfs4_wire::{
    CloseArgs, DelegationType, FileHandle, GetAttrResult, Op, OpCode, OpenArgs, OpenClaim,
    OpenConfirmArgs, OpenConfirmResult, OpenDowngradeArgs, OpenDowngradeResult, OpenResult,
    StateOwner,
};

use crate::op::{self, put_fh};
use crate::{Client, Open, OpenFile, Reply, Result, seqid};

/// An open owner, which makes one request at a time as 4.0 demands.
#[derive(Debug)]
pub struct OpenOwner {
    pub client: Client,
    pub owner: StateOwner,
    /// The seqid of the next request.
    pub seqid: u32,
}

impl Client {
    pub fn open_owner(&self, name: impl Into<Bytes>) -> OpenOwner {
        OpenOwner {
            client: self.clone(),
            owner: self.state_owner(name),
            seqid: 0,
        }
    }

    /// Creates a new, empty file and closes it, under an open owner of its own.
    pub async fn create_file(
        &self,
        dir: &FileHandle,
        name: impl AsRef<[u8]>,
        mode: u32,
    ) -> Result<FileHandle> {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        let mut owner = self.open_owner(format!("creator {}", OWNERS.fetch_add(1, Relaxed)));
        let how = Open::write().create_new(mode);
        let file = owner.open(dir, name, how).await?;
        owner.close(&file).await?;
        if let Some(delegation) = file.result.delegation.stateid() {
            self.return_delegation(&file.handle, delegation).await?;
        }
        Ok(file.handle)
    }
}

impl OpenOwner {
    /// Opens a name in a directory, and confirms the open if the server asks for that.
    pub async fn open(
        &mut self,
        dir: &FileHandle,
        name: impl AsRef<[u8]>,
        how: Open,
    ) -> Result<OpenFile> {
        self.open_claim(dir, OpenClaim::Null(op::owned(name)), how)
            .await
    }

    /// Reclaims an open after the server restarted.
    pub async fn reclaim(&mut self, file: &FileHandle, how: Open) -> Result<OpenFile> {
        self.open_claim(file, OpenClaim::Previous(DelegationType::NONE), how)
            .await
    }

    /// Opens by any claim. `current` is the directory or the file, as the claim demands.
    pub async fn open_claim(
        &mut self,
        current: &FileHandle,
        claim: OpenClaim,
        how: Open,
    ) -> Result<OpenFile> {
        let mut file = self.open_unconfirmed(current, claim, how).await?;
        if file.result.flags & open_result::CONFIRM != 0 {
            // Boxed because it is rare, and would make every OPEN's future larger.
            Box::pin(self.confirm(&mut file)).await?;
        }
        Ok(file)
    }

    /// Sends the OPEN and leaves OPEN_CONFIRM to the caller.
    pub async fn open_unconfirmed(
        &mut self,
        current: &FileHandle,
        claim: OpenClaim,
        how: Open,
    ) -> Result<OpenFile> {
        let getattr = how.getattr;
        let ops = [
            put_fh(current),
            self.open_args(claim, how).into(),
            Op::GetFh,
            op::getattr(getattr),
        ];
        let count = if getattr.is_empty() { 3 } else { 4 };
        let reply = self.run(OpCode::OPEN, &ops[..count]).await?;
        let result = reply.get::<OpenResult>()?.clone();
        let attributes = (!getattr.is_empty()).then(|| reply.get::<GetAttrResult>());
        Ok(OpenFile {
            handle: reply.handle()?,
            stateid: result.stateid,
            result,
            attributes: attributes.transpose()?.map(|it| it.attrs.clone()),
        })
    }

    /// The arguments of this owner's next OPEN.
    pub fn open_args(&self, claim: OpenClaim, how: Open) -> OpenArgs {
        OpenArgs {
            seqid: self.seqid,
            share_access: how.share_access,
            share_deny: how.share_deny,
            owner: self.owner.clone(),
            create: how.create,
            claim,
        }
    }

    pub async fn confirm(&mut self, file: &mut OpenFile) -> Result<()> {
        let args = OpenConfirmArgs {
            stateid: file.stateid,
            seqid: self.seqid,
        };
        let ops = [put_fh(&file.handle), args.into()];
        let reply = self.run(OpCode::OPEN_CONFIRM, ops).await?;
        file.stateid = reply.get::<OpenConfirmResult>()?.stateid;
        Ok(())
    }

    pub async fn downgrade(
        &mut self,
        file: &mut OpenFile,
        share_access: u32,
        share_deny: u32,
    ) -> Result<()> {
        let args = OpenDowngradeArgs {
            stateid: file.stateid,
            seqid: self.seqid,
            share_access,
            share_deny,
        };
        let ops = [put_fh(&file.handle), args.into()];
        let reply = self.run(OpCode::OPEN_DOWNGRADE, ops).await?;
        file.stateid = reply.get::<OpenDowngradeResult>()?.stateid;
        Ok(())
    }

    pub async fn close(&mut self, file: &OpenFile) -> Result<()> {
        let args = CloseArgs {
            seqid: self.seqid,
            stateid: file.stateid,
        };
        let ops = [put_fh(&file.handle), args.into()];
        self.run(OpCode::CLOSE, &ops).await.map(drop)
    }

    /// Runs a COMPOUND whose `opcode` carries this owner's seqid, and advances the seqid if it
    /// counted.
    pub async fn run(&mut self, opcode: OpCode, ops: impl AsRef<[Op]>) -> Result<Reply> {
        let compound = self.client.call(ops.as_ref()).await?;
        seqid::advance(&mut self.seqid, opcode, &compound);
        Reply::check(compound)
    }
}
