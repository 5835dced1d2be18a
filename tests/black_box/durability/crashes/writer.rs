//! A client that changes files of its own, one change at a time.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use nfs4_client::{Client, ClientOptions, Result};
use nfs4_wire::{Attributes, FileHandle, Stability, StateId};

use super::expected_files::{Change, DIRECTORIES, ExpectedFiles, NEW_MODE, Name};
use super::workload::{Fault, Outcomes, count, retry_while_delayed};

pub struct Writer {
    minor: u32,
    /// The options of the client that sends OPEN. After a crash, an open in 4.0 would hold up each
    /// chmod for a whole lease.
    opener: ClientOptions,
    home: PathBuf,
    /// Handles from before the first crash.
    directories: Vec<FileHandle>,
    expected: ExpectedFiles,
    unanswered: Option<(Name, Change)>,
    random: Rng,
}

impl Writer {
    pub async fn new(export: &Path, client: &Client, number: u32, random: Rng) -> Result<Self> {
        let (home, minor, mut directories) = (format!("writer{number}"), number % 3, Vec::new());
        for directory in DIRECTORIES {
            let path = format!("{home}/{directory}");
            fs::create_dir_all(export.join(&path)).unwrap();
            directories.push(client.lookup_path(&path).await?);
        }
        Ok(Self {
            minor,
            opener: ClientOptions::minor(minor.max(1)),
            home: export.join(home),
            directories,
            expected: ExpectedFiles::default(),
            unanswered: None,
            random,
        })
    }

    pub async fn work(&mut self, server: SocketAddr, outcomes: &Outcomes) -> Result<Infallible> {
        let opener = Client::connect(server, self.opener.clone()).await?;
        let client = match self.minor {
            0 => Client::connect(server, ClientOptions::minor(0)).await?,
            _ => opener.clone(),
        };
        loop {
            let (name, change) = self.expected.choose(&mut self.random);
            self.unanswered = Some((name.clone(), change.clone()));
            retry_while_delayed(async || self.make(&client, &opener, &name, &change).await).await?;
            self.unanswered = None;
            self.expected.apply(&name, &change);
            count(&outcomes.changes);
        }
    }

    /// Compares the disk with the expected files, and then expects the files that it found.
    pub fn check(&mut self, outcomes: &Outcomes) {
        let (found, unanswered) = (ExpectedFiles::read(&self.home), self.unanswered.take());
        let losses = self.expected.losses(unanswered.as_ref(), &found);
        if !losses.is_empty() {
            let loss = format!(
                "{losses:?} in {}, with {unanswered:?} unanswered",
                self.home.display()
            );
            outcomes.faults.borrow_mut().push(Fault::LostChange(loss));
        }
        if unanswered.is_some() {
            count(&outcomes.unanswered);
        }
        self.expected = found;
    }

    async fn make(
        &self,
        client: &Client,
        opener: &Client,
        name: &Name,
        change: &Change,
    ) -> Result<()> {
        let (directory, name) = (&self.directories[name.0], &name.1);
        let set = async |mode, size| {
            let attributes = Attributes {
                mode,
                size,
                ..Attributes::default()
            };
            let file = client.lookup(directory, name).await?;
            client.setattr(&file, &attributes).await.map(drop)
        };
        match *change {
            Change::Create => opener
                .create_file(directory, name, NEW_MODE)
                .await
                .map(drop),
            Change::Write {
                offset,
                length,
                byte,
                stability,
            } => {
                let (file, data) = (client.lookup(directory, name).await?, vec![byte; length]);
                let written = client
                    .write(&file, StateId::ANONYMOUS, offset as u64, data, stability)
                    .await?;
                assert_eq!(written.count as usize, length);
                if stability == Stability::Unstable {
                    assert_eq!(client.commit(&file).await?, written.verifier);
                }
                Ok(())
            }
            Change::Resize(size) => set(None, Some(size as u64)).await,
            Change::Chmod(mode) => set(Some(mode), None).await,
            Change::RenameTo((index, ref new_name)) => client
                .rename(directory, name, &self.directories[index], new_name)
                .await
                .map(drop),
            Change::Remove => client.remove(directory, name).await.map(drop),
        }
    }
}
