//! A client that holds opens, locks or a delegation on one file.

use std::net::SocketAddr;
use std::time::Duration;

use nfs4_client::{
    Callback, Client, ClientOptions, LockOwner, Open, OpenFile, OpenOwner, Outcome, Result,
};
use nfs4_wire::callback::CbOp;
use nfs4_wire::{FileHandle, LockDenied, LockType, StateId, Status};
use tokio::task::JoinHandle;

use crate::{Server, eventually, in_time};

const RENEWAL: Duration = Duration::from_millis(100);

/// A client with an open owner and a lock owner, which renews its lease until
/// [`stop_renewing`](Self::stop_renewing). The file is the export's `file`.
pub struct StatefulClient {
    pub client: Client,
    pub root: FileHandle,
    pub opener: OpenOwner,
    pub locker: LockOwner,
    opened: Option<OpenFile>,
    renewer: JoinHandle<()>,
}

impl StatefulClient {
    pub async fn new(client: Client) -> Result<Self> {
        let renewing = client.clone();
        Ok(Self {
            root: client.root().await?,
            opener: client.open_owner("opener"),
            locker: client.lock_owner("locker"),
            opened: None,
            client,
            renewer: tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RENEWAL).await;
                    let _ = renewing.renew().await;
                }
            }),
        })
    }

    pub async fn connect(server: &Server, options: ClientOptions) -> Result<Self> {
        Self::new(Client::connect(server.address(), options).await?).await
    }

    /// Has the file open for reading and writing, and no callback path.
    pub async fn with_open_file(server: &Server, minor: u32) -> Result<Self> {
        let mut stateful = Self::new(server.client(minor).await).await?;
        stateful.open(Open::read_write()).await?;
        Ok(stateful)
    }

    /// Has the file open, with a delegation.
    pub async fn with_delegation(server: &Server, minor: u32, how: Open) -> Result<Self> {
        let mut stateful =
            Self::connect(server, ClientOptions::minor(minor).with_callbacks()).await?;
        stateful.obtain_delegation("file", how).await?;
        Ok(stateful)
    }

    /// The same client after the server restarted, ready to reclaim.
    pub async fn reconnect(&self, server: &Server) -> Result<Self> {
        self.reconnect_to(server.address()).await
    }

    pub async fn reconnect_to(&self, server: SocketAddr) -> Result<Self> {
        let options = self.client.options().clone().reclaiming();
        let mut stateful = Self::new(Client::connect(server, options).await?).await?;
        stateful.opened.clone_from(&self.opened);
        Ok(stateful)
    }

    pub fn stop_renewing(&self) {
        self.renewer.abort();
    }

    pub fn file(&self) -> &OpenFile {
        self.opened.as_ref().expect("the file has been opened")
    }

    pub fn delegation(&self) -> StateId {
        let delegation = self.file().result.delegation.stateid();
        delegation.expect("the OPEN gave a delegation")
    }

    pub async fn open(&mut self, how: Open) -> Result<()> {
        self.opened = Some(self.opener.open(&self.root, "file", how).await?);
        Ok(())
    }

    /// Opens a name until that gives a delegation: 4.0 first needs a confirmed owner and a tested
    /// callback path.
    pub async fn obtain_delegation(&mut self, name: &str, how: Open) -> Result<()> {
        eventually("a delegation", async || {
            let file = self.opener.open(&self.root, name, how.clone()).await?;
            if file.result.delegation.stateid().is_none() {
                return self.opener.close(&file).await.map(|()| false);
            }
            self.opened = Some(file);
            Ok(true)
        })
        .await
    }

    pub async fn close(&mut self) -> Result<()> {
        let file = self.file().clone();
        self.opener.close(&file).await
    }

    pub async fn reclaim_open(&mut self) -> Result<()> {
        let handle = self.file().handle.clone();
        self.opened = Some(self.opener.reclaim(&handle, Open::read_write()).await?);
        Ok(())
    }

    pub async fn reclaim_lock(&mut self, offset: u64, length: u64) -> Result<StateId> {
        self.locker.reclaim = true;
        let locked = self.lock(LockType::Write, offset, length).await;
        self.locker.reclaim = false;
        locked
    }

    pub async fn lock(&mut self, kind: LockType, offset: u64, length: u64) -> Result<StateId> {
        let file = self.file().clone();
        self.locker
            .lock(&mut self.opener, &file, kind, offset, length)
            .await
    }

    pub async fn unlock(&mut self, offset: u64, length: u64) -> Result<StateId> {
        let file = self.file().clone();
        self.locker.unlock(&file, offset, length).await
    }

    /// LOCKT: the lock that conflicts with a write lock on this range, if any.
    pub async fn test(&self, offset: u64, length: u64) -> Result<Option<LockDenied>> {
        self.locker
            .test(&self.file().handle, LockType::Write, offset, length)
            .await
    }

    /// Opens the file, and tries again while the server answers `transient`.
    pub async fn open_retrying_on(&mut self, transient: Status, how: Open) -> Result<()> {
        eventually("OPEN", async || {
            let opened = self.open(how.clone()).await;
            if opened.status() == transient {
                return Ok(false);
            }
            opened.map(|()| true)
        })
        .await
    }

    /// The next callback that is more than a CB_SEQUENCE.
    pub async fn callback(&self) -> Callback {
        loop {
            let callback = in_time("a callback", self.client.callbacks().next()).await;
            if callback.op().is_some() {
                return callback;
            }
        }
    }

    /// Waits for the recall of its delegation.
    pub async fn recall(&self) -> Callback {
        let callback = self.callback().await;
        let Some(CbOp::Recall(recall)) = callback.op() else {
            panic!("expected CB_RECALL, not {callback:?}");
        };
        assert_eq!(recall.stateid, self.delegation());
        assert_eq!(recall.handle, self.file().handle);
        callback
    }

    pub async fn return_delegation(&self) -> Result<()> {
        self.client
            .return_delegation(&self.file().handle, self.delegation())
            .await
    }
}

impl Drop for StatefulClient {
    fn drop(&mut self) {
        self.stop_renewing();
    }
}
