//! The client's end of the control socket, for the commands and for a supervisor.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;

use super::{Answer, Request, SOCKET, SUPERVISED_SOCKET, SocketPath};
use crate::arguments::WhichServer;
use crate::config::{NFS_PORT, state_dir};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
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
        Self::on(connect(server)?, request)
    }

    fn on(mut stream: UnixStream, request: &Request) -> anyhow::Result<Self> {
        let timeout = match request {
            Request::Sample(period) | Request::Ping(period) => ANSWER_TIMEOUT + *period,
            // The check of the threads and that of the exports may each take `timeout`.
            Request::Health(timeout) => *timeout * 3,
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

fn connect(server: &WhichServer) -> anyhow::Result<UnixStream> {
    let state_dir = match &server.state_dir {
        Some(state_dir) => state_dir.clone(),
        None => state_dir::default_for(NFS_PORT)?,
    };
    let connected =
        SocketPath::new(&state_dir, SOCKET).and_then(|it| UnixStream::connect(it.get()));
    connected.map_err(|error| explain(&error, &state_dir, server.state_dir.is_none()))
}

fn explain(error: &io::Error, state_dir: &Path, is_default: bool) -> anyhow::Error {
    let shown = state_dir.display();
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            let advice = match sibling_with_socket(state_dir).filter(|_| is_default) {
                Some(other) => format!("try --state-dir {other}"),
                None => "give the server's --state-dir".into(),
            };
            anyhow!("no nfs4d is running with the state directory {shown}; {advice}")
        }
        ErrorKind::PermissionDenied => {
            anyhow!("cannot reach the server in {shown}: only root and its own user may")
        }
        _ => anyhow!("cannot reach the server in {shown}: {error}"),
    }
}

/// The default directory of a server on another port.
fn sibling_with_socket(state_dir: &Path) -> Option<String> {
    let siblings = state_dir.parent()?.read_dir().ok()?.flatten();
    siblings
        .map(|entry| entry.path())
        .find(|path| path != state_dir && path.join(SOCKET).exists())
        .map(|path| path.display().to_string())
}
