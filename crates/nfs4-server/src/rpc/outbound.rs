//! A connection that the server opens, to call a 4.0 client.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nfs4_wire::Segments;
use nfs4_wire::rpc::reply_xid;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::PendingCalls;
use super::connection::CloseReason;
use super::fair_shares::{AddressCount, FairShares};
use super::inbox::Inbox;
use crate::runtime::limited;
use crate::runtime::process::descriptor_limit;

/// A connection that has had nothing to send for this long is closed.
const IDLE: Duration = Duration::from_secs(60);

/// The largest reply to a callback is a few attributes.
const REPLY_BYTES: usize = 64 << 10;

/// Callback connections may use 1/32 of the process's descriptors.
static LIMIT: LazyLock<usize> =
    LazyLock::new(|| (descriptor_limit() / 32).clamp(16, 1 << 15) as usize);

/// Dropping an entry closes its connection.
static OPEN: LazyLock<Mutex<FairShares<Entry>>> = LazyLock::new(Mutex::default);

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

struct Entry {
    calls: Arc<PendingCalls>,
    _keep_open: oneshot::Sender<()>,
}

/// Closes the oldest idle connection to the address that has the most, if the limit is reached.
/// That costs little, since the next callback connects again.
fn make_room(open: &mut FairShares<Entry>) {
    if open.len() >= *LIMIT
        && let Some(AddressCount { address, count }) = open.largest()
        && let Some(closed) = open.remove_idlest(address, |it| it.calls.are_waiting())
        && closed.calls.are_waiting()
    {
        limited!(
            warn,
            "closed a callback connection that was in use: {address} has the most ({count}); raise `ulimit -Hn`"
        );
    }
}

/// Dropping this closes the connection.
pub(crate) struct Outbound {
    pub(crate) calls: Arc<PendingCalls>,
    records: mpsc::UnboundedSender<Segments>,
    key: (IpAddr, u64),
}

impl Outbound {
    /// Connects in the background, on this thread's runtime. A failure closes `calls`.
    pub(crate) fn dial(address: SocketAddr) -> Self {
        let calls = Arc::<PendingCalls>::default();
        let (records, queued) = mpsc::unbounded_channel();
        let (keep_open, dropped) = oneshot::channel();
        let key = (address.ip(), NEXT_ID.fetch_add(1, Relaxed));
        let entry = Entry {
            calls: Arc::clone(&calls),
            _keep_open: keep_open,
        };
        let mut open = OPEN.lock();
        make_room(&mut open);
        open.insert(key.0, key.1, entry);
        drop(open);
        let shared = Arc::clone(&calls);
        tokio::spawn(async move {
            tokio::select! {
                outcome = run(address, &shared, queued) => if let Err(cause) = outcome {
                    tracing::debug!("the callback connection to {address} ended: {cause}");
                },
                _ = dropped => {}
            }
            shared.close();
            OPEN.lock().remove(key.0, key.1);
        });
        Self {
            calls,
            records,
            key,
        }
    }

    pub(crate) fn send(&self, record: Segments) {
        // If the connection has ended, the caller learns it from `calls`.
        let _ = self.records.send(record);
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        OPEN.lock().remove(self.key.0, self.key.1);
    }
}

async fn run(
    address: SocketAddr,
    calls: &PendingCalls,
    queued: mpsc::UnboundedReceiver<Segments>,
) -> Result<(), CloseReason> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (receiver, sender) = socket.into_split();
    tokio::select! {
        outcome = receive(receiver, calls) => outcome,
        outcome = send_until_idle(sender, calls, queued) => outcome,
    }
}

async fn receive(mut socket: OwnedReadHalf, calls: &PendingCalls) -> Result<(), CloseReason> {
    let mut inbox = Inbox::new(REPLY_BYTES);
    while inbox.fill(&mut socket).await? != 0 {
        while let Some(record) = inbox.next_record()? {
            calls.deliver(reply_xid(&record).ok_or(CloseReason::NotRpc)?, record);
        }
    }
    Ok(())
}

async fn send_until_idle(
    mut socket: OwnedWriteHalf,
    calls: &PendingCalls,
    mut queued: mpsc::UnboundedReceiver<Segments>,
) -> Result<(), CloseReason> {
    loop {
        match timeout(IDLE, queued.recv()).await {
            Ok(Some(record)) => socket.write_all(&record.concat()).await?,
            Err(_) if calls.are_waiting() => {}
            Ok(None) | Err(_) => return Ok(()),
        }
    }
}
