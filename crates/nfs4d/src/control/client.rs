//! The client's end of the control socket, for the commands and for a supervisor.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;

use super::{Answer, Request, SUPERVISED_SOCKET, SocketPath, locate};
use crate::arguments::WhichServer;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const HEALTH_MARGIN: Duration = Duration::from_millis(200);
/// For a stop and a start, with both hooks or a check.
const RESTART_TIMEOUT: Duration = Duration::from_secs(300);

pub fn ask<T: DeserializeOwned>(server: &WhichServer, request: &Request) -> anyhow::Result<T> {
    Answers::to(server, request)?.next()
}

/// Sends a supervisor's request to its server, and returns the answer undecoded.
pub fn relay(state_dir: &Path, request: &Request) -> anyhow::Result<String> {
    let connected =
        SocketPath::new(state_dir, SUPERVISED_SOCKET).and_then(|it| UnixStream::connect(it.get()));
    Answers::on(connected.context("cannot reach the server")?, request)?.next_line()
}

pub fn ask_supervisor<T: DeserializeOwned>(
    state_dir: &Path,
    request: &Request,
) -> anyhow::Result<T> {
    let stream = UnixStream::connect(SocketPath::new(state_dir, super::SOCKET)?.get())?;
    Answers::on(stream, request)?.next()
}

pub fn decode<T: DeserializeOwned>(answer: &str) -> anyhow::Result<T> {
    let answer: Answer<T> = serde_json::from_str(answer)
        .context("cannot read the server's answer; it may be another version of nfs4d")?;
    answer.map_err(anyhow::Error::msg)
}

/// The answers to one request.
pub struct Answers {
    stream: BufReader<UnixStream>,
    timeout: Duration,
}

impl Answers {
    pub fn to(server: &WhichServer, request: &Request) -> anyhow::Result<Self> {
        Self::on(locate::connect(server)?, request)
    }

    pub(super) fn on(mut stream: UnixStream, request: &Request) -> anyhow::Result<Self> {
        let timeout = match request {
            Request::Ping(period) => ANSWER_TIMEOUT + *period,
            // The checks of the threads, the exports and their mounts may each take `timeout`.
            Request::Health(timeout) => *timeout * 4 + HEALTH_MARGIN,
            // The clients and the disks may each take `timeout`.
            Request::Release(_, timeout) => ANSWER_TIMEOUT + *timeout * 2,
            Request::Handover | Request::Upgrade => RESTART_TIMEOUT,
            _ => ANSWER_TIMEOUT,
        };
        stream.set_read_timeout(Some(timeout))?;
        // After a failure, reading finds the connection closed.
        let _ = stream.write_all((serde_json::to_string(request)? + "\n").as_bytes());
        let stream = BufReader::new(stream);
        Ok(Self { stream, timeout })
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        decode(&self.next_line()?)
    }

    fn next_line(&mut self) -> anyhow::Result<String> {
        let (mut answer, timeout) = (String::new(), self.timeout);
        match self.stream.read_line(&mut answer) {
            Ok(_) if answer.ends_with('\n') => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the server has not answered in {timeout:?}; it may yet do what was asked")
            }
            _ => bail!("the server closed the connection without an answer"),
        }
        answer.pop();
        Ok(answer)
    }
}
