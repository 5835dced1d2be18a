//! A user who keeps more requests ready than the session has slots.
//!
//! Linux gives free slots, and then the socket, to each waiting process in turn. So the writes, which
//! one process makes, wait in queues of their own, and only the first of each queue competes with the
//! other user. The creates are those of many processes.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;

use anyhow::{Error, Result, ensure};
use bytes::Bytes;
use nfs4_client::{Client, Open, OpenFile};
use nfs4_wire::{FileHandle, Stability};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::scale::Setup;

/// How many requests are ready at a time.
const REQUESTS: usize = 128;
const BLOCK: usize = 1 << 20;
const FILES: usize = 8;
const FILE_BLOCKS: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Writes,
    Creates,
}

pub(super) struct Flood {
    client: Client,
    files: Vec<OpenFile>,
    file_blocks: usize,
    block: Bytes,
    directories: Vec<FileHandle>,
    started: Cell<usize>,
    finished: Cell<u64>,
    /// Held by the write that waits for a slot or for the socket.
    first_in_line: Mutex<()>,
}

impl Flood {
    pub(super) async fn prepare(
        client: Client,
        root: &FileHandle,
        kind: Option<Kind>,
        setup: &Setup,
    ) -> Result<Rc<Self>> {
        let (mut files, mut directories) = (Vec::new(), Vec::new());
        let home = client.mkdir(root, "flood", 0o755).await?;
        match kind {
            Some(Kind::Writes) => {
                for name in (0..FILES).map(|it| it.to_string()) {
                    let how = Open::write().create_new(0o644);
                    files.push(client.open_owner("flood").open(&home, name, how).await?);
                }
            }
            Some(Kind::Creates) => {
                for name in (0..REQUESTS).map(|it| it.to_string()) {
                    directories.push(client.mkdir(&home, name, 0o755).await?);
                }
            }
            None => {}
        }
        let mut block = vec![0; BLOCK];
        fastrand::fill(&mut block);
        Ok(Rc::new(Self {
            client,
            files,
            file_blocks: setup.shrunk(FILE_BLOCKS),
            block: block.into(),
            directories,
            started: Cell::new(0),
            finished: Cell::new(0),
            first_in_line: Mutex::new(()),
        }))
    }

    /// How many writes or creates have been answered.
    pub(super) fn finished(&self) -> u64 {
        self.finished.get()
    }

    /// Ends only if a request fails.
    pub(super) async fn run(self: &Rc<Self>) -> Error {
        let mut tasks = JoinSet::new();
        for _ in 0..if self.files.is_empty() { 0 } else { REQUESTS } {
            tasks.spawn_local(Rc::clone(self).write());
        }
        for directory in &self.directories {
            tasks.spawn_local(Rc::clone(self).create_in(directory.clone()));
        }
        match tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            None => std::future::pending().await,
        }
    }

    async fn write(self: Rc<Self>) -> Result<Infallible> {
        let client = &self.client;
        let session = client.session().expect("scale needs sessions");
        loop {
            let first = self.first_in_line.lock().await;
            client.connection().written().await;
            let slot = session.take_slot().await?;
            let number = self.started.replace(self.started.get() + 1);
            let file = &self.files[number % FILES];
            let offset = (number / FILES % self.file_blocks * BLOCK) as u64;
            let data = self.block.clone();
            // The write takes this slot again, unless the other user has come for it meanwhile.
            drop(slot);
            let mut writing = pin!(client.write(
                &file.handle,
                file.stateid,
                offset,
                data,
                Stability::Unstable
            ));
            let early = futures_lite::future::poll_once(writing.as_mut()).await;
            drop(first);
            let count = match early {
                Some(outcome) => outcome?.count,
                None => writing.await?.count,
            };
            ensure!(count as usize == BLOCK, "the server wrote {count} bytes");
            self.finished.update(|it| it + 1);
        }
    }

    async fn create_in(self: Rc<Self>, directory: FileHandle) -> Result<Infallible> {
        loop {
            let name = self.started.replace(self.started.get() + 1).to_string();
            self.client.create_file(&directory, name, 0o644).await?;
            self.finished.update(|it| it + 1);
        }
    }
}
