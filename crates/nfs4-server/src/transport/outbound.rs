//! A connection that the server opens, to call a 4.0 client.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nfs4_wire::Segments;
use nfs4_wire::rpc::reply_xid;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Calls;
use super::connection::Hangup;
use super::inbox::Inbox;

/// A connection that has had nothing to send for this long is closed.
const IDLE: Duration = Duration::from_secs(60);

/// The largest reply to a callback is a few attributes.
const REPLY_BYTES: usize = 64 << 10;

/// Dropping it closes the connection.
pub(crate) struct Outbound {
    pub(crate) calls: Arc<Calls>,
    records: mpsc::UnboundedSender<Segments>,
    _keep_open: oneshot::Sender<()>,
}

impl Outbound {
    /// Connects in the background, on this thread's runtime. A failure closes `calls`.
    pub(crate) fn dial(address: SocketAddr) -> Self {
        let calls = Arc::<Calls>::default();
        let (records, queued) = mpsc::unbounded_channel();
        let (keep_open, dropped) = oneshot::channel();
        let shared = Arc::clone(&calls);
        tokio::spawn(async move {
            tokio::select! {
                outcome = run(address, &shared, queued) => if let Err(cause) = outcome {
                    tracing::debug!("the callback connection to {address} ended: {cause}");
                },
                _ = dropped => {}
            }
            shared.close();
        });
        Self {
            calls,
            records,
            _keep_open: keep_open,
        }
    }

    pub(crate) fn send(&self, record: Segments) {
        // If the connection has ended, the caller learns it from `calls`.
        let _ = self.records.send(record);
    }
}

async fn run(
    address: SocketAddr,
    calls: &Calls,
    queued: mpsc::UnboundedReceiver<Segments>,
) -> Result<(), Hangup> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (receiver, sender) = socket.into_split();
    tokio::select! {
        outcome = receive(receiver, calls) => outcome,
        outcome = send_until_idle(sender, calls, queued) => outcome,
    }
}

async fn receive(mut socket: OwnedReadHalf, calls: &Calls) -> Result<(), Hangup> {
    let mut inbox = Inbox::new(REPLY_BYTES);
    while inbox.fill(&mut socket).await? != 0 {
        while let Some(record) = inbox.next_record()? {
            calls.deliver(reply_xid(&record).ok_or(Hangup::NotRpc)?, record);
        }
    }
    Ok(())
}

async fn send_until_idle(
    mut socket: OwnedWriteHalf,
    calls: &Calls,
    mut queued: mpsc::UnboundedReceiver<Segments>,
) -> Result<(), Hangup> {
    loop {
        match timeout(IDLE, queued.recv()).await {
            Ok(Some(record)) => socket.write_all(&record.concat()).await?,
            Err(_) if calls.are_waiting() => {}
            Ok(None) | Err(_) => return Ok(()),
        }
    }
}
