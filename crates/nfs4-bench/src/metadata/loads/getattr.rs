//! Each owner asks for the attributes of its files in turn.

use anyhow::Result;
use nfs4_client::Client;
use nfs4_client::op::put_fh;
use nfs4_wire::{GetAttrArgs, GetAttrResult};

use crate::metadata::attributes::{self, STAT};
use crate::metadata::run::{RemoteFile, Stream, User};
use crate::retry::retry;

pub(super) struct AttributeReader {
    client: Client,
    files: Vec<RemoteFile>,
    next: usize,
}

impl Stream for AttributeReader {
    async fn prepare(user: User) -> Result<Self> {
        Ok(Self {
            files: user.look_up_files().await?,
            client: user.client,
            next: 0,
        })
    }

    async fn step(&mut self) -> Result<u64> {
        let file = &self.files[self.next];
        self.next = (self.next + 1) % self.files.len();
        let ops = [put_fh(&file.handle), GetAttrArgs { request: STAT }.into()];
        let reply = retry!(self.client.run(&ops))?;
        attributes::check(&reply.get::<GetAttrResult>()?.attrs, STAT, file.inode)?;
        Ok(1)
    }
}
