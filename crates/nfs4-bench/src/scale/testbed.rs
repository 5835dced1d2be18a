//! A server on a file system of its own, and the record of its memory.

use std::fs::File;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use nfs4_client::{Client, ClientOptions};
use nfs4_wire::FileHandle;
use nix::unistd::{getegid, geteuid, syncfs};

use super::Setup;
use super::table::Row;
use crate::connect::retry;
use crate::scratch::Scratch;
use crate::servers::RunningServer;
use crate::servers::nfs4d::{self, Durability, Variant};

pub(super) struct Testbed {
    // Killed before its file system goes.
    pub(super) server: RunningServer,
    pub(super) scratch: Scratch,
    pub(super) endpoint: Endpoint,
}

#[derive(Clone, Copy)]
pub(super) struct Endpoint {
    pub(super) address: SocketAddr,
    minor: u32,
}

impl Endpoint {
    pub(super) fn new(server: &RunningServer, setup: &Setup) -> Self {
        Self {
            address: server.address(),
            minor: setup.minor,
        }
    }

    /// Those of a new client.
    pub(super) fn options(self) -> ClientOptions {
        ClientOptions::minor(self.minor).user(geteuid().as_raw(), getegid().as_raw())
    }

    /// A new client, with a connection and a session of its own.
    pub(super) async fn connect(self) -> Result<Client> {
        let options = self.options();
        Ok(retry!(Client::connect(self.address, options.clone()))?)
    }

    /// A new client, and the export's root.
    pub(super) async fn connect_to_root(self) -> Result<(Client, FileHandle)> {
        let client = self.connect().await?;
        let root = client.root().await?;
        Ok((client, root))
    }
}

impl Testbed {
    pub(super) fn start(setup: &Setup, files: usize, export: Durability) -> Result<Self> {
        let scratch = setup.scratch(files)?;
        let variant = Variant {
            export,
            ..Variant::default()
        };
        let server = nfs4d::start(&scratch, variant)?;
        let endpoint = Endpoint::new(&server, setup);
        Ok(Self {
            server,
            scratch,
            endpoint,
        })
    }

    /// Keeps the writeback of earlier work out of a measurement. A file system that is shared
    /// with other programs is left alone.
    pub(super) fn sync(&self, setup: &Setup) -> Result<()> {
        if setup.ext4 {
            syncfs(File::open(self.scratch.export())?)?;
        }
        Ok(())
    }
}

/// The server's resident size after each step of a case.
pub(super) struct MemoryLog<'a> {
    server: &'a RunningServer,
    at_start: u64,
    /// How many things the growth since the start is divided among.
    count: usize,
    step_began: Instant,
    pub(super) rows: Vec<Row>,
}

impl<'a> MemoryLog<'a> {
    pub(super) fn start(server: &'a RunningServer, count: usize) -> Result<Self> {
        let mut log = Self {
            server,
            at_start: server.resident_bytes()?,
            count,
            step_began: Instant::now(),
            rows: Vec::new(),
        };
        log.add("at the start", 0, Duration::ZERO, log.at_start);
        Ok(log)
    }

    /// Ends a step, after which there are `count` of the things.
    pub(super) fn sample(&mut self, step: &str, count: usize) -> Result<()> {
        let resident = self.server.resident_bytes()?;
        self.add(step, count, self.step_began.elapsed(), resident);
        self.step_began = Instant::now();
        Ok(())
    }

    fn add(&mut self, step: &str, count: usize, took: Duration, resident: u64) {
        let growth = resident as f64 - self.at_start as f64;
        self.rows.push(
            Row::new(step)
                .with("count", count as f64, 0)
                .with("seconds", took.as_secs_f64(), 1)
                .with("resident_mib", resident as f64 / f64::from(1 << 20), 1)
                .with("bytes_each", growth / self.count as f64, 0),
        );
    }
}
