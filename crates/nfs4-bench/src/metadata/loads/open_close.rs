//! Each owner opens its files in turn, by name and for reading, and closes them.

use anyhow::{Result, ensure};
use nfs4_client::op::{close, put_fh};
use nfs4_client::{Open, OpenOwner};
use nfs4_wire::flags::share_access::{READ, WANT_READ_DELEG};
use nfs4_wire::{
    FileHandle, GetAttrArgs, GetAttrResult, GetFhResult, Op, OpenClaim, StateId, Status,
};

use crate::delegation::{self, Granted};
use crate::metadata::attributes::{self, STAT};
use crate::metadata::run::{RemoteFile, Stream, User};
use crate::retry::retry;

pub(super) struct Opener {
    owner: OpenOwner,
    share_access: u32,
    directory: FileHandle,
    files: Vec<RemoteFile>,
    /// By file: delegations that were not asked for. They are kept to the end, so that every
    /// server gets the same requests.
    kept: Vec<Option<StateId>>,
    granted: u64,
    next: usize,
    last_released: Option<(usize, StateId)>,
}

impl Stream for Opener {
    async fn prepare(user: User) -> Result<Self> {
        let files = user.look_up_files().await?;
        let mut share_access = READ;
        if user.row.asks_for_delegations() {
            share_access |= WANT_READ_DELEG;
            share_access |= delegation::in_place_of_open(&user.client, &user.directory).await?;
        }
        Ok(Self {
            owner: user.client.open_owner(user.local.name),
            share_access,
            directory: user.directory,
            kept: vec![None; files.len()],
            granted: 0,
            files,
            next: 0,
            last_released: None,
        })
    }

    async fn step(&mut self) -> Result<u64> {
        let index = self.next;
        self.next = (index + 1) % self.files.len();
        let (client, file) = (&self.owner.client, &self.files[index]);

        let claim = OpenClaim::Null(file.name.clone());
        let open = self.owner.open_args(claim, Open::new(self.share_access));
        let getattr = GetAttrArgs { request: STAT }.into();
        let ops = [put_fh(&self.directory), open.into(), Op::GetFh, getattr];
        let reply = retry!(client.run(&ops))?;
        ensure!(
            reply.get::<GetFhResult>()?.handle == file.handle,
            "OPEN and LOOKUP give different handles"
        );
        attributes::check(&reply.get::<GetAttrResult>()?.attrs, STAT, file.inode)?;
        let granted = Granted::check(reply.get()?, self.share_access)?;
        // A reply keeps the connection's receive buffer from being reused.
        drop(reply);

        if let Some(stateid) = granted.open {
            let ops = [put_fh(&file.handle), close(stateid)];
            retry!(client.run(&ops))?;
            self.last_released = Some((index, stateid));
        }
        if let Some(stateid) = granted.delegation {
            self.granted += 1;
            if self.share_access & WANT_READ_DELEG == 0 {
                self.kept[index] = Some(stateid);
            } else {
                retry!(client.return_delegation(&file.handle, stateid))?;
                self.last_released = Some((index, stateid));
            }
        }
        Ok(1)
    }

    fn take_delegation_count(&mut self) -> u64 {
        std::mem::take(&mut self.granted)
    }

    async fn finish(self) -> Result<()> {
        let client = &self.owner.client;
        if let Some((index, stateid)) = self.last_released {
            let read = client.read(&self.files[index].handle, stateid, 0, 1).await;
            let status = read.err().and_then(|error| error.status());
            ensure!(
                status == Some(Status::BAD_STATEID),
                "READ after CLOSE or DELEGRETURN gives {status:?}"
            );
        }
        for (file, delegation) in self.files.iter().zip(self.kept) {
            if let Some(delegation) = delegation {
                retry!(client.return_delegation(&file.handle, delegation))?;
            }
        }
        Ok(())
    }
}
