//! Loading and reloading the exports, and warning about likely mistakes in them.

use futures_lite::future;
use nfs4_export::policy::{ExportSpec, Squash};
use nfs4_export::{Exports, MayWait, OpenAccess, ServedExport, SetupError};
use nfs4_state::{FileRef, Modes, OpenedBy};

use crate::runtime::clock;
use crate::state::{Backend, DescriptorSweeper, ServerHost, convert, descriptors};

/// Fails only if exports were given, and none can be served or is waiting for its disk.
pub(crate) fn load_at_start(
    exports: &Exports,
    specs: &[ExportSpec],
    may_wait: MayWait,
) -> Result<(), SetupError> {
    let mut skipped = exports.load(specs, may_wait);
    let fatal = skipped.pop_if(|_| exports.served().is_empty() && exports.unavailable().is_empty());
    if fatal.is_none() && !exports.abilities().switch_ids {
        let uid = rustix::process::geteuid().as_raw();
        tracing::info!(
            "without CAP_SETUID and other ids to take on, the server acts as this user (uid {uid}), who owns all new files; a client's own ids must allow its requests too"
        );
    }
    report(&skipped);
    explain_squashing(exports);
    fatal.map_or(Ok(()), Err)
}

/// Returns the exports that cannot be served.
pub(super) fn reload(
    backend: &Backend,
    sweeper: &DescriptorSweeper,
    specs: &[ExportSpec],
    may_wait: MayWait,
) -> Vec<SetupError> {
    let exports = &backend.exports;
    let generation = || exports.name_queries(|it| it.generation);
    let (before, skipped) = (generation(), exports.load(specs, may_wait));
    report(&skipped);
    if generation() != before {
        explain_squashing(exports);
        revoke_lost_state(backend, sweeper, may_wait);
        recall_directories(backend);
    }
    skipped
}

/// A holder caches what its users may do in the directory, and where each name leads. New exports
/// can change both.
fn recall_directories(backend: &Backend) {
    let delegations = backend.state.delegations().list();
    for delegation in delegations.iter().filter(|it| it.is_directory()) {
        backend.state.recall(delegation.file(), clock::now());
    }
}

/// Revokes the state that clients hold under exports that are gone, or that they may no longer use
/// or write.
fn revoke_lost_state(backend: &Backend, sweeper: &DescriptorSweeper, may_wait: MayWait) {
    let Backend { state, exports, .. } = backend;
    let allowed = |file: &FileRef<ServerHost>, by: &OpenedBy| {
        let rights_left = |handle| exports.rights_left(by.export, by.address, handle);
        match file.handle.get().map(rights_left) {
            Some(OpenAccess::None) => Modes::NONE,
            Some(OpenAccess::Read) => Modes::READ,
            Some(OpenAccess::Write) | None => Modes::BOTH,
        }
    };
    let files = future::block_on(state.clients().revoke_unless(allowed, clock::now()));
    if !files.is_empty() {
        let count = files.len();
        tracing::info!("clients have lost their opens or write locks of {count} files");
    }
    for key in files {
        if let Some(file) = state.file(key) {
            descriptors::stop_needing_writer(state, &file);
        }
        let file = convert::export_key(key);
        let needed = || descriptors::needed_access(state, key);
        // After a failure, the sweep closes the descriptors.
        let _ = exports.release_descriptors(file, needed, may_wait.into());
        if exports.close_writer(file, may_wait).is_err() {
            sweeper.close_writer_later(key);
        }
    }
}

fn report(skipped: &[SetupError]) {
    for error in skipped {
        tracing::warn!("{error}");
    }
}

/// Warns of exports that squashed users cannot write. Clients would only see "permission denied".
fn explain_squashing(exports: &Exports) {
    const MAX_LINES: usize = 20;
    if !exports.abilities().switch_ids {
        return;
    }
    let served = exports.served();
    let mut lines = served.iter().filter_map(|it| squashing_advice(exports, it));
    for line in lines.by_ref().take(MAX_LINES) {
        tracing::warn!("{line}");
    }
    match lines.count() {
        0 => {}
        more => tracing::warn!("squashed users cannot write {more} more exports"),
    }
}

pub(crate) fn squashing_advice(exports: &Exports, export: &ServedExport) -> Option<String> {
    let spec = &export.spec;
    let served_here = spec.rules.iter().filter(|rule| rule.referral.is_none());
    let mut all_options = served_here.map(|rule| &rule.options);
    if let Some(options) = all_options.find(|it| !exports.maps_anonymous_ids(it)) {
        return Some(format!(
            "the anonymous uid {} or gid {} of {} is not mapped in the server's user namespace, so squashed users can create nothing; the options `anonuid=ID` and `anongid=ID` change that",
            options.anon_uid,
            options.anon_gid,
            spec.path.display()
        ));
    }
    let options = export.shuts_out_root?;
    let remedy = match options.squash {
        Squash::All => "`anonuid=ID`",
        _ => "`no_root_squash` or `anonuid=ID`",
    };
    Some(format!(
        "a client's root user acts as uid {} and cannot write {}; the option {remedy} changes that",
        options.anon_uid,
        spec.path.display()
    ))
}
