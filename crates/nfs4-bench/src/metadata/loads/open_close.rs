//! Each owner opens its files in turn, by name and for reading, and closes them.

use anyhow::{Result, ensure};
use nfs4_client::op::{close, put_fh};
use nfs4_client::{Open, OpenOwner};
use nfs4_wire::{
    FileHandle, GetAttrArgs, GetAttrResult, GetFhResult, Op, OpenClaim, OpenResult, StateId, Status,
};

use crate::metadata::attributes::{self, STAT};
use crate::metadata::run::{RemoteFile, Stream, User};
use crate::retry::retry;

pub(super) struct Opener {
    owner: OpenOwner,
    directory: FileHandle,
    files: Vec<RemoteFile>,
    /// By file. They are kept to the end, so that every server gets the same requests.
    delegations: Vec<Option<StateId>>,
    next: usize,
    last_closed: Option<(usize, StateId)>,
}

impl Stream for Opener {
    async fn prepare(user: User) -> Result<Self> {
        let files = user.look_up_files().await?;
        Ok(Self {
            owner: user.client.open_owner(user.local.name),
            directory: user.directory,
            delegations: vec![None; files.len()],
            files,
            next: 0,
            last_closed: None,
        })
    }

    async fn step(&mut self) -> Result<u64> {
        let index = self.next;
        self.next = (index + 1) % self.files.len();
        let (client, file) = (&self.owner.client, &self.files[index]);

        let claim = OpenClaim::Null(file.name.clone());
        let open = self.owner.open_args(claim, Open::read()).into();
        let getattr = GetAttrArgs { request: STAT }.into();
        let ops = [put_fh(&self.directory), open, Op::GetFh, getattr];
        let reply = retry!(client.run(&ops))?;
        ensure!(
            reply.get::<GetFhResult>()?.handle == file.handle,
            "OPEN and LOOKUP give different handles"
        );
        attributes::check(&reply.get::<GetAttrResult>()?.attrs, STAT, file.inode)?;
        let opened: &OpenResult = reply.get()?;
        let stateid = opened.stateid;
        if let Some(delegation) = opened.delegation.stateid() {
            self.delegations[index] = Some(delegation);
        }
        // A reply keeps the connection's receive buffer from being reused.
        drop(reply);

        let ops = [put_fh(&file.handle), close(stateid)];
        retry!(client.run(&ops))?;
        self.last_closed = Some((index, stateid));
        Ok(1)
    }

    async fn finish(self) -> Result<()> {
        let client = &self.owner.client;
        if let Some((index, stateid)) = self.last_closed {
            let read = client.read(&self.files[index].handle, stateid, 0, 1).await;
            let status = read.err().and_then(|error| error.status());
            ensure!(
                status == Some(Status::BAD_STATEID),
                "READ after CLOSE gives {status:?}"
            );
        }
        for (file, delegation) in self.files.iter().zip(self.delegations) {
            if let Some(delegation) = delegation {
                retry!(client.return_delegation(&file.handle, delegation))?;
            }
        }
        Ok(())
    }
}
