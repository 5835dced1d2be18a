//! Calls from the server.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use nfs4_wire::callback::{
    CbCompoundArgs, CbCompoundResult, CbFailure, CbGetAttrResult, CbOp, CbOpResult,
    CbSequenceResult,
};
use nfs4_wire::rpc::{CallError, CallHeader, Rejection, ReplyHeader};
use nfs4_wire::{Fattr, PROC_COMPOUND, PROC_NULL, Reader, Status};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinHandle, JoinSet};

use crate::outbox::Outbox;
use crate::transport::Transport;

/// The callback program number that a [`Client`](crate::Client) announces.
pub const CALLBACK_PROGRAM: u32 = 0x4000_0000;

/// How many unread callbacks are kept.
const BACKLOG: usize = 1 << 16;

/// The CB_COMPOUNDs that arrive on some connections. Each is answered OK as it arrives, unless
/// [`answer_manually`](Self::answer_manually) is on. CB_NULL is always answered, and not reported.
#[derive(Debug, Clone)]
pub struct Callbacks(Arc<Inbox>);

#[derive(Debug)]
struct Inbox {
    manual: AtomicBool,
    sender: mpsc::Sender<Callback>,
    receiver: Mutex<mpsc::Receiver<Callback>>,
}

impl Default for Callbacks {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self(Arc::new(Inbox {
            manual: AtomicBool::new(false),
            sender,
            receiver: Mutex::new(receiver),
        }))
    }
}

impl Callbacks {
    /// Leaves later callbacks unanswered until [`Callback::answer`] is called, if it ever is.
    pub fn answer_manually(&self, manual: bool) {
        self.0.manual.store(manual, SeqCst);
    }

    pub async fn next(&self) -> Callback {
        let mut receiver = self.0.receiver.lock().await;
        receiver.recv().await.expect("the inbox holds a sender")
    }

    /// A callback that has already arrived.
    pub fn try_next(&self) -> Option<Callback> {
        self.0.receiver.try_lock().ok()?.try_recv().ok()
    }

    pub(crate) fn serve(&self, record: Bytes, outbox: &Arc<Outbox>) -> Result<(), CallError> {
        let mut reader = Reader::new(record);
        let header = CallHeader::decode(&mut reader)?;
        let reject = |why| outbox.push_message(&ReplyHeader::rejected(header.xid, why), &());
        match (header.procedure, reader.get()) {
            (PROC_NULL, _) => outbox.push_message(&ReplyHeader::success(header.xid), &()),
            (PROC_COMPOUND, Ok(args)) => {
                let mut callback = Callback {
                    header,
                    args,
                    unanswered: Some(outbox.clone()),
                };
                if !self.0.manual.load(SeqCst) {
                    callback.answer_ok();
                }
                let _ = self.0.sender.try_send(callback);
            }
            (PROC_COMPOUND, Err(_)) => reject(Rejection::GarbageArgs),
            _ => reject(Rejection::ProcedureUnavailable),
        }
        Ok(())
    }
}

/// One CB_COMPOUND. Only its first answer is sent, and dropping it sends none.
#[derive(Debug)]
pub struct Callback {
    pub header: CallHeader,
    pub args: CbCompoundArgs,
    unanswered: Option<Arc<Outbox>>,
}

impl Callback {
    /// The first operation that is not CB_SEQUENCE.
    pub fn op(&self) -> Option<&CbOp> {
        let mut ops = self.args.ops.iter();
        ops.find(|op| !matches!(op, CbOp::Sequence(_)))
    }

    pub fn answer_ok(&mut self) {
        self.answer_each(succeed);
    }

    /// Accepts CB_SEQUENCE, and fails the operation after it.
    pub fn fail(&mut self, status: Status) {
        self.answer_each(|op| match op {
            CbOp::Sequence(_) => succeed(op),
            _ => failure(op, status),
        });
    }

    /// Answers OK, with these attributes for CB_GETATTR.
    pub fn answer_attributes(&mut self, attrs: &Fattr) {
        self.answer_each(|op| match op {
            CbOp::GetAttr(_) => attributes(attrs.clone()),
            _ => succeed(op),
        });
    }

    pub fn answer(&mut self, result: &CbCompoundResult) {
        if let Some(outbox) = self.unanswered.take() {
            outbox.push_message(&ReplyHeader::success(self.header.xid), result);
        }
    }

    fn answer_each(&mut self, result_of: impl Fn(&CbOp) -> CbOpResult) {
        let tag = self.args.tag.clone();
        let mut compound = CbCompoundResult {
            status: Status::OK,
            tag,
            results: Vec::new(),
        };
        for result in self.args.ops.iter().map(result_of) {
            compound.status = result.status();
            compound.results.push(result);
            if !compound.status.is_ok() {
                break;
            }
        }
        self.answer(&compound);
    }
}

fn succeed(op: &CbOp) -> CbOpResult {
    match op {
        CbOp::Sequence(args) => CbOpResult::Sequence(CbSequenceResult {
            session_id: args.session_id,
            sequence_id: args.sequence_id,
            slot: args.slot,
            highest_slot: args.highest_slot,
            target_highest_slot: args.highest_slot,
        }),
        CbOp::GetAttr(_) => attributes(Fattr::default()),
        CbOp::Recall(_) => CbOpResult::Recall,
        CbOp::RecallAny(_) => CbOpResult::RecallAny,
        CbOp::RecallSlot(_) => CbOpResult::RecallSlot,
        CbOp::NotifyLock(_) => CbOpResult::NotifyLock,
        CbOp::Offload(_) => CbOpResult::Offload,
        CbOp::NotOffered(_) => failure(op, Status::NOTSUPP),
        CbOp::Illegal => failure(op, Status::OP_ILLEGAL),
    }
}

fn attributes(attrs: Fattr) -> CbOpResult {
    CbOpResult::GetAttr(CbGetAttrResult { attrs })
}

fn failure(op: &CbOp, status: Status) -> CbOpResult {
    let opcode = op.opcode();
    CbOpResult::Failed(CbFailure { opcode, status })
}

/// Where a 4.0 server connects to call back. Dropping it closes its connections too.
#[derive(Debug)]
pub struct CallbackListener {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl CallbackListener {
    /// Listens on a free port of `address`.
    pub async fn bind(address: IpAddr, callbacks: Callbacks) -> io::Result<Self> {
        let listener = tokio::net::TcpListener::bind((address, 0)).await?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(Transport::new(stream, callbacks.clone(), None).1);
            }
        });
        Ok(Self { address, task })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for CallbackListener {
    fn drop(&mut self) {
        self.task.abort();
    }
}
