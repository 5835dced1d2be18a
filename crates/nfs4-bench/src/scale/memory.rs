//! The server's resident size after each step of a case.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::table::Row;
use crate::servers::RunningServer;

pub(super) struct MemoryLog<'a> {
    server: &'a RunningServer,
    at_start: u64,
    /// The number of opens, clients or files by which the growth since the start is divided.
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

    /// Ends a step, after which there are `count` opens, clients or files.
    pub(super) fn sample(&mut self, step: &str, count: usize) -> Result<()> {
        let resident = self.server.resident_bytes()?;
        self.add(step, count, self.step_began.elapsed(), resident);
        self.step_began = Instant::now();
        Ok(())
    }

    fn add(&mut self, step: &str, count: usize, took: Duration, resident: u64) {
        let growth = resident as f64 - self.at_start as f64;
        let row = Row::new(step)
            .with("count", count as f64, 0)
            .with("seconds", took.as_secs_f64(), 1)
            .with("resident_mib", resident as f64 / f64::from(1 << 20), 1)
            .with("bytes_each", growth / self.count as f64, 0);
        self.rows.push(row);
    }
}
