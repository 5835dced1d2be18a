//! A log that nobody reads.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nfs4_client::Connection;
use tokio::time::{sleep, timeout};

use super::shared_server::{FROM_NEIGHBOUR, ServerPlan, SharedServer};
use super::{Outcome, RETRY_PAUSE, TIMEOUT};
use crate::poll::poll;

/// More than the server logs of one kind before its rate limit applies.
const LINES: usize = 32;

pub(super) async fn unread(plan: ServerPlan<'_>) -> Result<Outcome> {
    let (reader, writer) = io::pipe()?;
    // Opened anew, so that the server's end stays blocking.
    let mut pipe = File::options()
        .read(true)
        .write(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(format!("/proc/self/fd/{}", reader.as_raw_fd()))?;
    let shared = SharedServer::start_logging_to(plan, Some(writer.into())).await?;
    until_it_would_block(|| pipe.write(&[0]))?;

    let provoking = provoke(shared.server().address());
    let measurement = shared.measure_during(provoking).await?;

    // The zeros filled the pipe, so the lines after them are those that had to wait.
    let mut log = Vec::new();
    let draining = poll(TIMEOUT, || {
        until_it_would_block(|| pipe.read_to_end(&mut log))?;
        let held_up = log.rsplit(|&byte| byte == 0).next().unwrap_or_default();
        let lines = held_up.iter().filter(|&&byte| byte == b'\n').count();
        Ok((lines > 0).then_some(lines))
    });
    let held = draining.await.context("the server had nothing to log")?;
    Ok(Outcome { measurement, held })
}

/// Speaks HTTP to the server, which logs that.
async fn provoke(server: SocketAddr) -> Result<()> {
    for _ in 0..LINES {
        let connecting = Connection::connect_with(server, FROM_NEIGHBOUR);
        let connection = timeout(TIMEOUT, connecting).await??;
        connection.send_raw("GET / HTTP/1.0\r\n\r\n");
        sleep(RETRY_PAUSE).await;
    }
    Ok(())
}

fn until_it_would_block(mut transfer: impl FnMut() -> io::Result<usize>) -> io::Result<()> {
    loop {
        match transfer() {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}
