//! A client that competes for the bytes of one file, and reclaims its lock after each restart.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use fastrand::Rng;
use nfs4_client::{Client, ClientOptions, Open, Result};
use nfs4_wire::{FileHandle, LockType, Status};
use tokio::time::sleep;

use super::workload::{Fault, MOMENT, Outcomes, count, retry_while_delayed};

const FILE: &str = "contended";
const STARTS: u64 = 8;
const LENGTH: u64 = 3;

/// A lock is in `Outcomes::locks` from the answer to its LOCK until its LOCKU is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    holder: u32,
    kind: LockType,
    start: u64,
}

impl Lock {
    fn excludes(self, other: Self) -> bool {
        self.holder != other.holder
            && self.start.abs_diff(other.start) < LENGTH
            && [self.kind, other.kind].contains(&LockType::Write)
    }
}

pub struct Locker {
    number: u32,
    options: ClientOptions,
    directory: FileHandle,
    file: FileHandle,
    held: Option<Lock>,
    random: Rng,
}

impl Locker {
    pub async fn new(
        export: &Path,
        client: &Client,
        number: u32,
        minor: u32,
        random: Rng,
    ) -> Result<Self> {
        fs::write(export.join(FILE), "").unwrap();
        Ok(Self {
            number,
            options: ClientOptions::minor(minor).reclaiming(),
            directory: client.root().await?,
            file: client.lookup_path(FILE).await?,
            held: None,
            random,
        })
    }

    pub fn holds_a_lock(&self) -> bool {
        self.held.is_some()
    }

    pub async fn work(&mut self, server: SocketAddr, outcomes: &Outcomes) -> Result<Infallible> {
        let client = Client::connect(server, self.options.clone()).await?;
        // A client that reconnects late gives the others time to try for its lock.
        sleep(MOMENT * self.random.u32(..5)).await;
        let (mut opener, mut locker) = (client.open_owner("opener"), client.lock_owner("locker"));
        if let Some(lock) = self.held {
            locker.reclaim = true;
            let reclaimed = async {
                let file = opener.reclaim(&self.file, Open::read_write()).await?;
                locker
                    .lock(&mut opener, &file, lock.kind, lock.start, LENGTH)
                    .await
            };
            match reclaimed.await {
                Ok(_) => count(&outcomes.reclaims),
                Err(error) => {
                    let status = error.status().ok_or(error)?;
                    outcomes
                        .faults
                        .borrow_mut()
                        .push(Fault::ReclaimRefused(status));
                    // The lock stays listed, since the client's application still relies on it.
                    self.held = None;
                }
            }
            locker.reclaim = false;
        }
        client.reclaim_complete().await?;
        let open = async || opener.open(&self.directory, FILE, Open::read_write()).await;
        let file = retry_while_delayed(open).await?;
        // After a crash this waits until locks are granted, so that a reclaimed one is held then.
        let beyond_all = STARTS + LENGTH;
        retry_while_delayed(async || {
            locker
                .test(&self.file, LockType::Write, beyond_all, 1)
                .await
        })
        .await?;
        loop {
            if let Some(lock) = self.held {
                sleep(MOMENT * self.random.u32(..20)).await;
                // A crash meanwhile must find the lock still listed.
                client.renew().await?;
                self.held = None;
                outcomes.locks.borrow_mut().retain(|other| *other != lock);
                locker.unlock(&file, lock.start, LENGTH).await?;
            }
            let kind = if self.random.u8(..3) == 0 {
                LockType::Read
            } else {
                LockType::Write
            };
            let lock = Lock {
                holder: self.number,
                kind,
                start: self.random.u64(..STARTS),
            };
            match locker
                .lock(&mut opener, &file, kind, lock.start, LENGTH)
                .await
            {
                Ok(_) => self.enter(lock, outcomes),
                Err(error) if error.status() == Some(Status::DENIED) => {
                    count(&outcomes.denials);
                    sleep(MOMENT).await;
                }
                Err(error) if error.status() == Some(Status::GRACE) => sleep(MOMENT).await,
                Err(error) => return Err(error),
            }
        }
    }

    fn enter(&mut self, lock: Lock, outcomes: &Outcomes) {
        let mut locks = outcomes.locks.borrow_mut();
        let conflicts = locks.iter().filter(|other| other.excludes(lock));
        outcomes
            .faults
            .borrow_mut()
            .extend(conflicts.map(|&other| Fault::HeldTwice(other, lock)));
        locks.push(lock);
        self.held = Some(lock);
        count(&outcomes.grants);
        if outcomes.holders_away.get() > 0 {
            count(&outcomes.early_grants);
        }
    }
}
