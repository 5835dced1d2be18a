//! Workloads that read and write files which are already open.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nfs4_client::op::{put_fh, setattr};
use nfs4_client::{Client, Open, OpenFile, OpenOwner};
use nfs4_wire::{Attributes, Stability::Unstable};

use super::WorkDirectory;
use super::transfer::{Pattern, Transfer};
use crate::data_path::meter::Meter;
use crate::retry::retry;

/// Cold files are filled in pieces of this size.
const LARGEST_BLOCK: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct FileIo {
    pub(super) files: usize,
    pub(super) file_bytes: u64,
    pub(super) contents: Contents,
    /// All have one block size. Their streams are assigned to the files in turn.
    pub(super) patterns: &'static [Pattern],
}

/// The state of the files at the start of each round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    Empty,
    Cached,
    Cold,
}

/// A workload whose files are open on one server.
pub struct OpenFiles {
    plan: FileIo,
    client: Client,
    owner: OpenOwner,
    files: Vec<OpenFile>,
    /// Random, so that no disk can compress it.
    data: Bytes,
}

impl FileIo {
    /// Makes the files, untimed.
    pub async fn prepare(&self, work_dir: &WorkDirectory) -> Result<OpenFiles> {
        // The kernel sizes a file's folios by the writes that fill it.
        let piece = match self.contents {
            Contents::Cold => LARGEST_BLOCK,
            Contents::Empty | Contents::Cached => self.patterns[0].block.into(),
        };
        let mut plan = *self;
        plan.file_bytes = (self.file_bytes / work_dir.shrink).next_multiple_of(piece);
        let mut data = vec![0; piece as usize];
        fastrand::fill(&mut data);
        let mut load = OpenFiles {
            plan,
            client: work_dir.client.clone(),
            owner: work_dir.client.open_owner("nfs4-bench"),
            files: Vec::new(),
            data: data.into(),
        };
        for _ in 0..self.files {
            let added = load.add_file(work_dir).await;
            added.context("cannot make a file")?;
        }
        load.reset(work_dir).await?;
        Ok(load)
    }
}

impl OpenFiles {
    async fn add_file(&mut self, work_dir: &WorkDirectory) -> Result<()> {
        let name = self.files.len().to_string();
        let how = Open::read_write().create_new(0o644);
        let file = retry!(self.owner.open(&work_dir.directory, &name, how.clone()))?;
        let (client, handle, mut offset) = (&self.client, &file.handle, 0);
        while self.plan.contents != Contents::Empty && offset < self.plan.file_bytes {
            let write = || client.write(handle, file.stateid, offset, self.data.clone(), Unstable);
            let written = retry!(write())?;
            ensure!(written.count > 0, "the server wrote nothing");
            offset += u64::from(written.count);
        }
        self.files.push(file);
        Ok(())
    }

    /// Each stream makes requests through `meter` until the time is up.
    pub(super) fn streams(
        &self,
        meter: &Rc<Meter>,
    ) -> Vec<impl Future<Output = Result<()>> + use<>> {
        let patterns = self.plan.patterns.iter();
        let patterns: Vec<_> = patterns.flat_map(|&it| vec![it; it.streams]).collect();
        let sharers = patterns.len().div_ceil(self.files.len()) as u64;
        let stream = |(index, pattern): (usize, Pattern)| {
            let file = &self.files[index % self.files.len()];
            let all = self.plan.file_bytes / u64::from(pattern.block);
            let (part, length) = ((index / self.files.len()) as u64, all / sharers);
            let own_part = part * length..(part + 1) * length;
            let transfer = Transfer {
                client: self.client.clone(),
                file: file.handle.clone(),
                stateid: file.stateid,
                pattern,
                blocks: if pattern.random { 0..all } else { own_part },
                data: self.data.slice(..pattern.block as usize),
            };
            transfer.run(Rc::clone(meter), index as u64)
        };
        patterns.into_iter().enumerate().map(stream).collect()
    }

    /// Untimed, after each round: leaves the server idle and ready for the next.
    pub async fn reset(&self, work_dir: &WorkDirectory) -> Result<()> {
        let empty = Attributes {
            size: Some(0),
            ..Attributes::default()
        };
        for (name, file) in self.files.iter().enumerate() {
            if self.plan.contents == Contents::Empty {
                let truncate = [put_fh(&file.handle), setattr(file.stateid, &empty)];
                retry!(self.client.run(&truncate))?;
            }
            retry!(self.client.commit(&file.handle))?;
            if self.plan.contents == Contents::Cold {
                work_dir.evict(&name.to_string())?;
            }
        }
        Ok(())
    }

    /// Closes and removes the files.
    pub async fn clean_up(&mut self, work_dir: &WorkDirectory) -> Result<()> {
        for (name, file) in self.files.iter().enumerate() {
            retry!(self.owner.close(file))?;
            if let Some(delegation) = file.result.delegation.stateid() {
                retry!(self.client.return_delegation(&file.handle, delegation))?;
            }
            retry!(self.client.remove(&work_dir.directory, name.to_string()))?;
        }
        Ok(())
    }
}
