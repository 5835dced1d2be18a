//! The [`StateManager`], which owns the parts, and the steps that several operations share because
//! they span parts. It has no lock of its own. The operations are in `ops/`.

mod conflicts;
mod expiry;
mod grace;
mod planned_stop;
mod teardown;
mod tick;

use crate::client::{ClientTable, Issuer};
use crate::delegation::Delegations;
use crate::effect::{Effect, EffectQueue};
use crate::file::{FileRef, FileTable};
use crate::limits::MemoryPressure;
use crate::lock::LockManager;
use crate::recovery::Recovery;
use crate::session::SessionTable;
use crate::sync::{Arc, ArcMap};
use crate::types::{ClientId, Config, ConnectionId, FileKey, Host, PreviousRun, Time};
use teardown::Retired;

/// All the NFSv4 state of one server. See the [crate documentation](crate).
pub struct StateManager<H: Host> {
    pub(crate) config: Config,
    pub(crate) clients: Arc<ClientTable<H>>,
    pub(crate) sessions: SessionTable<H>,
    pub(crate) files: Arc<FileTable<H>>,
    pub(crate) locks: LockManager<H>,
    pub(crate) delegations: Delegations<H>,
    pub(crate) recovery: Arc<Recovery<H>>,
    pub(crate) pressure: MemoryPressure,
    retired: ArcMap<ClientId, Retired<H>>,
    effects: Arc<EffectQueue<H>>,
}

impl<H: Host> StateManager<H> {
    /// A manager that keeps no records, so that nothing can be reclaimed after a restart.
    pub fn new(config: Config) -> Self {
        Self::start(config, None, Time::default())
    }

    /// A manager that keeps records through [`Effect::Store`]. If the previous run left any, it
    /// starts with a grace period.
    pub fn recover(config: Config, previous: PreviousRun, now: Time) -> Self {
        Self::start(config, Some(previous), now)
    }

    fn start(config: Config, previous: Option<PreviousRun>, now: Time) -> Self {
        let issuer = Issuer::new(&config);
        let hasher = issuer.hasher();
        let effects = Arc::new(EffectQueue::default());
        let files = Arc::new(FileTable::new(hasher.clone()));
        let recovery = Recovery::new(&config, previous, effects.clone(), hasher.clone(), now);
        let recovery = Arc::new(recovery);
        let clients = ClientTable::new(&config, issuer, files.clone(), recovery.clone());
        let clients = Arc::new(clients);
        Self {
            sessions: SessionTable::new(&config, hasher.clone()),
            locks: LockManager::new(&config, effects.clone()),
            delegations: Delegations::new(
                &config,
                clients.clone(),
                files.clone(),
                recovery.clone(),
                effects.clone(),
                hasher.clone(),
            ),
            pressure: MemoryPressure::default(),
            retired: ArcMap::new(hasher),
            config,
            clients,
            files,
            recovery,
            effects,
        }
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Waits for an effect. One task of the server calls this in a loop.
    pub async fn next_effect(&self) -> Effect<H> {
        std::future::poll_fn(|context| self.effects.poll_next(context)).await
    }

    /// The oldest effect that has not been taken, if there is one.
    #[must_use = "the effect has to be carried out"]
    pub fn take_effect(&self) -> Option<Effect<H>> {
        self.effects.pop()
    }

    /// A file that has state.
    pub fn file(&self, key: FileKey) -> Option<FileRef<H>> {
        self.files.get(key).map(FileRef)
    }

    /// Finding, recalling and revoking delegations.
    pub fn delegations(&self) -> &Delegations<H> {
        &self.delegations
    }

    /// Reports a closed connection. The next [`tick`](Self::tick) unbinds it from its sessions.
    pub fn connection_closed(&self, connection: ConnectionId) {
        self.sessions.connection_closed(connection);
    }

    /// Says whether memory is short. While it is, no delegation is granted, and each
    /// [`tick`](Self::tick) halves the sessions' slot targets, expires the clients whose leases
    /// have run out, and now and then asks for delegations back.
    pub fn set_memory_pressure(&self, is_short: bool) {
        self.pressure.set(is_short);
    }
}
