//! Back channels against a scripted client, over loopback.

mod address;
mod session;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nfs4_wire::callback::{CbCompoundArgs, CbCompoundResult, CbOp, CbOpResult, CbRecallSlotArgs};
use nfs4_wire::rpc::{CallHeader, Credential, ReplyHeader};
use nfs4_wire::{Encode, Reader, Status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{BackChannel, CallbackError};

/// Turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(60);

const PROGRAM: u32 = 0x4000_0000;

const OP: CbOp = CbOp::RecallSlot(CbRecallSlotArgs {
    target_highest_slot: 3,
});

type Outcome = Result<CbOpResult, CallbackError>;

const DONE: Outcome = Ok(CbOpResult::RecallSlot);

fn refused(status: Status) -> Outcome {
    Err(CallbackError::Refused(status))
}

fn start_call(channel: &Arc<BackChannel>) -> JoinHandle<Outcome> {
    let channel = Arc::clone(channel);
    tokio::spawn(async move { channel.call(OP, None, TIMEOUT).await })
}

async fn until(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(TIMEOUT, polling).await.unwrap();
}

/// The client's end of a connection.
struct Peer(TcpStream);

impl Peer {
    async fn receive(&mut self) -> (CallHeader, Option<CbCompoundArgs>) {
        let mark = timeout(TIMEOUT, self.0.read_u32()).await.unwrap().unwrap();
        let mut record = vec![0; (mark & 0xffff) as usize];
        self.0.read_exact(&mut record).await.unwrap();
        let mut reader = Reader::new(record.into());
        let header = CallHeader::decode(&mut reader).unwrap();
        (header, reader.get().ok())
    }

    async fn send(&mut self, header: ReplyHeader, body: &impl Encode) {
        let record = crate::rpc::record_of(&header, body).concat();
        self.0.write_all(&record).await.unwrap();
    }

    async fn answer(&mut self, xid: u32, results: Vec<CbOpResult>) {
        let reply = CbCompoundResult {
            status: results.last().map_or(Status::OK, CbOpResult::status),
            tag: Bytes::new(),
            results,
        };
        self.send(ReplyHeader::success(xid), &reply).await;
    }
}
