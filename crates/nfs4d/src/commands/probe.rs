//! `nfs4d probe`: whether any NFSv4 server answers.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use nfs4_client::{Client, ClientOptions, Connection, Error, Reply, op};
use nfs4_wire::rpc::{Credential, Rejection};
use nfs4_wire::{CompoundArgs, MAX_MINOR, Op, Status, attr};
use tokio::runtime::Builder;

use crate::arguments::Probe;
use crate::output;
use crate::process::threads;

const NOBODY: u32 = 65534;

pub fn run(arguments: &Probe) -> anyhow::Result<()> {
    let (server, timeout) = (&arguments.server, arguments.timeout);
    let (report, reports) = mpsc::channel();
    let (name, started) = (server.clone(), Instant::now());
    // On a thread, because a name lookup cannot be given a deadline.
    threads::start("probe", move || drop(report.send(probe_host(&name))))?;
    let finding = reports
        .recv_timeout(timeout)
        .unwrap_or_else(|_| Err(anyhow!("no answer in {timeout:?}")))
        .with_context(|| format!("{server} fails the probe"))?;
    let millis = started.elapsed().as_secs_f64() * 1e3;
    output::print(format!("{server} answers in {millis:.1} ms: {finding}\n"))
}

fn probe_host(server: &str) -> anyhow::Result<String> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let mut failure = anyhow!("its name has no address");
    for address in server.to_socket_addrs()? {
        match runtime.block_on(probe(address)) {
            Err(error @ Error::Connect { .. }) => failure = error.into(),
            outcome => return Ok(outcome?),
        }
    }
    Err(failure)
}

async fn probe(server: SocketAddr) -> nfs4_client::Result<String> {
    let connection = Connection::connect(server).await?;
    connection.null().await?;
    let (mut minor, mut outcome) = (0, read_root(&connection, 0).await);
    let is_mismatch = |error: &Error| error.status() == Some(Status::MINOR_VERS_MISMATCH);
    while minor < MAX_MINOR && outcome.as_ref().is_err_and(is_mismatch) {
        minor += 1;
        outcome = read_root(&connection, minor).await;
    }
    match outcome {
        Ok(()) => Ok(format!("NFSv4.{minor} serves the root")),
        Err(error) if is_refusal(&error) => Ok(format!(
            "NFSv4.{minor} does not admit this address, port or user ({error})"
        )),
        Err(error) => Err(error),
    }
}

/// Leaves no state behind: 4.0 needs none for this.
async fn read_root(connection: &Connection, minor: u32) -> nfs4_client::Result<()> {
    let operations = vec![Op::PutRootFh, op::getattr(&[attr::TYPE, attr::CHANGE])];
    if minor == 0 {
        let user = Credential::sys(NOBODY, NOBODY);
        let mut request = CompoundArgs::new(0, operations);
        // With this tag, nfs4d does not log a refusal.
        request.tag = nfs4_server::PROBE_TAG.into();
        return Reply::check(connection.compound(&user, &request).await?).map(drop);
    }
    let options = ClientOptions::minor(minor).user(NOBODY, NOBODY).slots(1);
    let client = Client::connect(connection.server_address(), options).await?;
    let outcome = client.run(operations).await;
    let destroyed = client.destroy().await;
    outcome.and(destroyed)
}

/// The errors of a working server for an unprivileged port, an unknown host or a missing ticket.
fn is_refusal(error: &Error) -> bool {
    match error.status() {
        Some(status) => matches!(status, Status::PERM | Status::ACCESS | Status::WRONGSEC),
        None => matches!(error, Error::Rejected(Rejection::Auth(_))),
    }
}
