//! Each owner opens its files in turn, by name and for reading, and closes them.

use anyhow::{Result, ensure};
use nfs4_client::op::put_fh;
use nfs4_client::{Open, OpenOwner};
use nfs4_wire::{
    CloseArgs, FileHandle, GetAttrArgs, GetAttrResult, GetFhResult, Op, OpenClaim, OpenResult,
    StateId, Status,
};

use crate::metadata::Round;
use crate::metadata::attributes::{self, STAT};
use crate::metadata::run::{RemoteFile, RowRun, Stream};
use crate::retry::retry;

pub(super) async fn measure(run: &RowRun<'_>) -> Result<Round> {
    let (client, users) = run.populate().await?;
    let mut streams = Vec::new();
    for user in users {
        let files = user.look_up_files().await?;
        streams.push(Opener {
            owner: user.client.open_owner(user.local.name),
            directory: user.directory,
            delegations: vec![None; files.len()],
            files,
            next: 0,
            last_closed: None,
        });
    }
    let round = run
        .warm_and_time(&mut streams, run.row.plan(run.setup).files)
        .await?;
    for stream in streams {
        stream.finish().await?;
    }
    client.destroy().await?;
    Ok(round)
}

struct Opener {
    owner: OpenOwner,
    directory: FileHandle,
    files: Vec<RemoteFile>,
    /// By file. They are kept to the end, so that every server gets the same requests.
    delegations: Vec<Option<StateId>>,
    next: usize,
    last_closed: Option<(usize, StateId)>,
}

impl Stream for Opener {
    async fn step(&mut self) -> Result<u64> {
        let index = self.next;
        self.next = (index + 1) % self.files.len();
        let (client, file) = (&self.owner.client, &self.files[index]);

        let open = self
            .owner
            .open_args(OpenClaim::Null(file.name.clone()), Open::read());
        let ops = [
            put_fh(&self.directory),
            open.into(),
            Op::GetFh,
            GetAttrArgs { request: STAT }.into(),
        ];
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

        let ops = [put_fh(&file.handle), CloseArgs { seqid: 0, stateid }.into()];
        retry!(client.run(&ops))?;
        self.last_closed = Some((index, stateid));
        Ok(1)
    }
}

impl Opener {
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
