//! Everything that requests share. All of it is immutable or sharded.

use nfs4_export::table::{ExportSpec, Squash};
use nfs4_export::{Exports, Settings};
use nfs4_state::Time;
use rustix::time::{ClockId, clock_gettime};

use crate::host::State;
use crate::store::{Identity, StateDirectory};
use crate::transport::DuplicateCache;
use crate::workers::Workers;
use crate::{Config, Instruments, StartError, limits, random};

pub(crate) struct Service {
    pub(crate) workers: Workers,
    pub(crate) state: State,
    pub(crate) exports: Exports,
    pub(crate) duplicates: DuplicateCache,
    pub(crate) identity: Identity,
    pub(crate) instruments: Instruments,
    /// Locked against a second server for as long as a request may run.
    _directory: StateDirectory,
}

impl Service {
    pub(crate) fn new(config: Config) -> Result<Self, StartError> {
        let directory = StateDirectory::open(&config.state_dir)?;
        let identity = directory.identity()?;

        let mut settings = Settings::new(identity.handle_key, directory.path());
        settings.hook = config.instruments.file_system.clone();
        let exports = Exports::new(settings, config.export.clone())?;
        explain_rights(&exports, &config.export);

        let epoch = u32::from_be_bytes(random::bytes()?);
        let mut state = nfs4_state::Config::new(epoch, random::bytes()?);
        state.lease = config.lease;
        state.channel_limits.max_request_size = limits::RECORD_BYTES as u32;
        state.channel_limits.max_response_size = limits::RECORD_BYTES as u32;
        state.channel_limits.max_operations = limits::OPERATIONS;

        Ok(Self {
            workers: Workers::new(limits::WORKERS_PER_FILE_SYSTEM),
            state: State::new(state),
            exports,
            duplicates: DuplicateCache::new(),
            identity,
            instruments: config.instruments,
            _directory: directory,
        })
    }

    /// The work that no request does. It may wait for a disk.
    pub(crate) fn tick(&self) {
        self.state.tick(now());
        self.exports.sweep();
        self.duplicates.expire();
    }
}

/// The time that leases run on. The coarse clock is the cheapest to read.
pub(crate) fn now() -> Time {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Time::from_millis(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}

/// Says at the start what would otherwise show as a puzzling "permission denied" or owner.
fn explain_rights(exports: &Exports, export: &ExportSpec) {
    if !exports.abilities().switch_ids {
        let uid = rustix::process::geteuid().as_raw();
        tracing::info!("without CAP_SETUID, every admitted client acts as this user (uid {uid})");
        return;
    }
    let shut_out = export
        .rules
        .iter()
        .map(|rule| &rule.options)
        .find(|options| {
            !options.read_only
                && options.squash != Squash::None
                && !exports.root_user_can_write(options)
        });
    if let Some(options) = shut_out {
        let remedy = match options.squash {
            Squash::All => "`anonuid=ID`",
            _ => "`no_root_squash` or `anonuid=ID`",
        };
        tracing::warn!(
            "a client's root user acts as uid {} and cannot write {}; the option {remedy} changes that",
            options.anon_uid,
            export.path.display()
        );
    }
}
