//! Requests to etcd that survive the loss of any one of its endpoints.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions, Error, GetOptions, GetResponse};
use etcd_client::{Txn, TxnResponse, WatchOptions};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{Settings, keys};
use crate::error::GroupError;

/// The attempts of one request are spread over the timeout, so that they cannot overload a slow
/// etcd.
const ATTEMPTS_PER_TIMEOUT: u32 = 25;
const MAX_ATTEMPT_INTERVAL: Duration = Duration::from_secs(2);

/// gRPC's INVALID_ARGUMENT, NOT_FOUND, PERMISSION_DENIED and FAILED_PRECONDITION.
const FINAL_CODES: [i32; 4] = [3, 5, 7, 9];

/// etcd's error for a JWT after any user or role has changed. The text depends on its version.
const OUTDATED_TOKEN: [&str; 2] = ["revision of auth store is old", "revision in header is old"];

/// A client for one group's keys. It connects on first use, and is then tied to that tokio runtime.
#[derive(Clone)]
pub struct Group(Arc<Shared>);

struct Shared {
    name: String,
    timeout: Duration,
    options: ConnectOptions,
    endpoints: Vec<Endpoint>,
    /// The endpoint that answered last.
    preferred: AtomicUsize,
    last_error: Mutex<Option<String>>,
}

struct Endpoint {
    url: String,
    client: OnceCell<Client>,
}

impl Group {
    pub fn new(settings: &Settings) -> Result<Self, GroupError> {
        let endpoints = settings.urls.iter().map(|url| Endpoint {
            url: url.clone(),
            client: OnceCell::new(),
        });
        Ok(Self(Arc::new(Shared {
            name: settings.name.clone(),
            timeout: settings.timeout,
            options: settings.connect_options()?,
            endpoints: endpoints.collect(),
            preferred: AtomicUsize::new(0),
            last_error: Mutex::default(),
        })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// How often a member renews its lease and reads the membership.
    pub fn heartbeat(&self) -> Duration {
        self.0.timeout / 10
    }

    /// Records the outcome of a repeated request, and logs it if it differs from the last one.
    pub fn record_outcome(&self, failure: Option<&GroupError>) {
        let last_error = failure.map(ToString::to_string);
        let before = std::mem::replace(&mut *self.0.last_error.lock(), last_error.clone());
        match last_error {
            _ if last_error == before => {}
            Some(last_error) => tracing::warn!("{last_error}; trying again"),
            None => tracing::info!("etcd answers again"),
        }
    }

    /// The last recorded failure, unless a success has followed.
    pub fn last_error(&self) -> Option<String> {
        self.0.last_error.lock().clone()
    }

    pub(crate) fn key(&self, name: &str) -> String {
        keys::prefix(&self.0.name) + name
    }

    /// A linearizable read.
    pub(crate) async fn get(
        &self,
        key: impl Into<Vec<u8>>,
        options: Option<GetOptions>,
    ) -> Result<GetResponse, GroupError> {
        let key = key.into();
        self.request(move |client| {
            let mut reader = client.kv_client().max_decoding_message_size(usize::MAX);
            async move { reader.get(key, options).await }
        })
        .await
    }

    /// The transaction may be applied more than once, even after this has returned.
    pub(crate) async fn transact(&self, transaction: Txn) -> Result<TxnResponse, GroupError> {
        self.request(move |mut client| async move { client.txn(transaction).await })
            .await
    }

    /// Returns when the membership changes after `revision`, and at the latest after `max_wait`.
    pub async fn wait_for_change(&self, revision: i64, max_wait: Duration) {
        let watch = async {
            let mut client = self.client(self.0.preferred.load(Relaxed)).await.ok()?;
            let options = WatchOptions::new()
                .with_prefix()
                .with_start_revision(revision + 1);
            let events = client.watch(self.key(keys::ELECTION), Some(options));
            let mut events = events.await.ok()?;
            while events.message().await.ok()??.events().is_empty() {}
            Some(())
        };
        let deadline = Instant::now() + max_wait;
        if let Ok(None) = tokio::time::timeout_at(deadline, watch).await {
            sleep_until(deadline).await;
        }
    }

    /// Asks the endpoints in rotation, and takes the first answer. A healthy endpoint is asked
    /// again too, because a request that it forwarded to a lost etcd leader is never answered.
    pub(crate) async fn request<T, F>(
        &self,
        call: impl FnOnce(Client) -> F + Clone + Send + 'static,
    ) -> Result<T, GroupError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (endpoints, preferred, timeout) =
            (&self.0.endpoints, &self.0.preferred, self.0.timeout);
        let mut causes = vec!["no answer".to_owned(); endpoints.len()];
        let (mut index, mut attempts) = (preferred.load(Relaxed), JoinSet::new());
        let (deadline, mut next) = (Instant::now() + timeout, Instant::now());
        while next < deadline {
            let (group, call) = (self.clone(), call.clone());
            attempts.spawn(async move { (index, group.attempt(index, call).await) });
            index = (index + 1) % endpoints.len();
            next = Instant::now() + MAX_ATTEMPT_INTERVAL.min(timeout / ATTEMPTS_PER_TIMEOUT);
            loop {
                let (asked, outcome) = tokio::select! {
                    Some(Ok(ended)) = attempts.join_next() => ended,
                    () = sleep_until(next) => break,
                };
                match outcome {
                    Ok(answer) => {
                        preferred.store(asked, Relaxed);
                        return Ok(answer);
                    }
                    Err(error) if is_final(&error) => {
                        return Err(GroupError::Refused(cause(&error)));
                    }
                    Err(error) => causes[asked] = cause(&error),
                }
            }
        }
        let causes = endpoints.iter().zip(causes);
        let causes = causes.map(|(endpoint, cause)| format!("{}: {cause}", endpoint.url));
        Err(GroupError::Unreachable(Vec::from_iter(causes).join("; ")))
    }

    async fn attempt<T, F>(&self, index: usize, call: impl FnOnce(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let client = self.client(index).await?;
        match call(client.clone()).await {
            Err(error) if has_outdated_token(&error) => {
                client.refresh_token().await?;
                Err(error)
            }
            outcome => outcome,
        }
    }

    async fn client(&self, index: usize) -> Result<Client, Error> {
        let Endpoint { url, client } = &self.0.endpoints[index];
        let connect = || Client::connect([url], Some(self.0.options.clone()));
        client.get_or_try_init(connect).await.cloned()
    }
}

fn has_outdated_token(error: &Error) -> bool {
    matches!(error, Error::GRpcStatus(status) if OUTDATED_TOKEN.iter().any(|text| status.message().contains(text)))
}

/// Whether every endpoint would return the same error.
fn is_final(error: &Error) -> bool {
    match error {
        Error::GRpcStatus(status) => {
            FINAL_CODES.contains(&status.code().into()) && !has_outdated_token(error)
        }
        Error::InvalidArgs(_) | Error::InvalidUri(_) => true,
        _ => false,
    }
}

/// The innermost cause, since the layers around it say only "transport error".
fn cause(error: &Error) -> String {
    let (outermost, source) = match error {
        Error::GRpcStatus(status) => (status.message().into(), status.source()),
        Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    let innermost = std::iter::successors(source, |&error| error.source()).last();
    innermost.map_or(outermost, ToString::to_string)
}
