//! From a request on the control socket to an upgrade that has passed every check.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use nfs4_server::admin::Admin;
use nfs4_server::store::{ExternalStore, Identity, StateDirectory, Store, StoreError};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use super::check;
use super::handoff::Handoff;
use super::invocation::Invocation;
use crate::control::success;
use crate::endpoints::control_socket;
use crate::process::{privileges, program, threads};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Requests {
    invocation: Invocation,
    /// The program holds its lock, and not only the server, since that lasts through an upgrade.
    state_dir: StateDirectory,
    /// The one with which the server has started.
    identity: Arc<OnceLock<Identity>>,
    health_timeout: Duration,
    is_upgrading: AtomicBool,
    /// What each handoff gets. Emptied at a stop, so that the ports close.
    descriptors: Mutex<Vec<(&'static str, OwnedFd)>>,
    checked: Mutex<Option<Upgrade>>,
    on_checked: OwnedFd,
}

pub struct Upgrade {
    pub handoff: Handoff,
    pub program: NewProgram,
}

pub struct NewProgram {
    pub file: PathBuf,
    /// What `file` names, if it is the path of a descriptor.
    _opened: Option<OwnedFd>,
}

impl Requests {
    pub fn new(
        invocation: Invocation,
        state_dir: StateDirectory,
        health_timeout: Duration,
    ) -> io::Result<Self> {
        Ok(Self {
            invocation,
            state_dir,
            identity: Arc::default(),
            health_timeout,
            is_upgrading: AtomicBool::new(false),
            descriptors: Mutex::default(),
            checked: Mutex::default(),
            on_checked: eventfd(0, EventfdFlags::CLOEXEC)?,
        })
    }

    /// Opens the server's store in the directory that is locked here.
    pub fn store(&self) -> Result<ExternalStore, StoreError> {
        let (directory, identity) = (self.state_dir.try_clone()?, Arc::clone(&self.identity));
        Ok(Box::new(move |_| {
            let store = Store::in_directory(directory)?;
            identity.get_or_init(|| store.identity.clone());
            Ok(store)
        }))
    }

    pub fn pass_on(&self, name: &'static str, descriptor: impl AsFd) -> io::Result<()> {
        let copy = descriptor.as_fd().try_clone_to_owned()?;
        self.descriptors.lock().push((name, copy));
        Ok(())
    }

    pub fn close_descriptors(&self) {
        self.descriptors.lock().clear();
    }

    /// Becomes readable when there is an upgrade to [`take`](Self::take).
    pub fn on_checked(&self) -> BorrowedFd<'_> {
        self.on_checked.as_fd()
    }

    pub fn take(&self) -> Option<Upgrade> {
        self.checked.lock().take()
    }

    /// Gives the caller its first answer, unless it fails.
    pub fn start(&self, caller: &UnixStream, admin: &Arc<Admin>) -> anyhow::Result<()> {
        ensure!(
            !self.is_upgrading.swap(true, SeqCst),
            "another upgrade is in progress"
        );
        let upgrade = self.prepare(caller, admin).map_err(|cause| {
            let program = self.invocation.program().display();
            let error =
                anyhow!("cannot upgrade to {program}: {cause:#}; the old program serves on");
            tracing::warn!("{error}");
            self.is_upgrading.store(false, SeqCst);
            error
        })?;
        *self.checked.lock() = Some(upgrade);
        rustix::io::write(&self.on_checked, &1_u64.to_ne_bytes())?;
        Ok(())
    }

    fn prepare(&self, caller: &UnixStream, admin: &Arc<Admin>) -> anyhow::Result<Upgrade> {
        // `execve` waits for every thread to end, and meanwhile no export would be served.
        if let Some(export) = (admin.health(self.health_timeout).iter()).find(|it| it.hangs()) {
            bail!("the file system of {} does not answer", export.path);
        }
        self.state_dir.require_in_place()?;
        ensure!(
            self.state_dir.local_identity()?.as_ref() == self.identity.get(),
            "the file `identity` in {} has been removed or replaced, so every handle would be stale; restore it",
            self.state_dir.path().display()
        );
        let program = self.new_program()?;
        let checked = check::ask(&self.invocation, &program.file, self.state_dir.path())?;
        // These come last, and also find a disk that is mounted inside an export.
        flush(admin)?;
        ensure!(
            admin.calls_end_within(self.health_timeout),
            "a file system has not answered a call in {:?}",
            self.health_timeout
        );
        ensure!(
            admin.audit_log_answers_within(self.health_timeout),
            "the disk of the audit log has not answered in {:?}",
            self.health_timeout
        );

        let mut handoff = Handoff::new(self.invocation.clone(), caller)?;
        handoff.add(super::handoff::STATE_DIR_LOCK, self.state_dir.as_fd())?;
        for (name, descriptor) in &*self.descriptors.lock() {
            handoff.add(name, descriptor.as_fd())?;
        }
        control_socket::send(caller, success(checked)).context("the caller has left")?;
        Ok(Upgrade { handoff, program })
    }

    fn new_program(&self) -> anyhow::Result<NewProgram> {
        let file = self.invocation.program().into();
        if !privileges::come_from_file() {
            let _opened = None;
            return Ok(NewProgram { file, _opened });
        }
        // The server's user may be able to change where the path leads, and must not get the server's
        // descriptors that way. Only an administrator can make a file that passes these checks.
        let opened = program::open(file).context("cannot run it")?;
        let file = program::path_of(&opened);
        ensure!(
            program::has_file_capabilities(&file),
            "it lacks the file capabilities that the running program has; give them with setcap"
        );
        let status = rustix::fs::fstat(&opened)?;
        ensure!(
            status.st_uid == 0 && status.st_mode & 0o022 == 0,
            "it has file capabilities, so it must belong to root, and nobody else may write it"
        );
        let _opened = Some(opened);
        Ok(NewProgram { file, _opened })
    }
}

/// Fails only if it hangs. After an error clients send their data again, to whichever program serves.
fn flush(admin: &Arc<Admin>) -> anyhow::Result<()> {
    let (admin, (flushing, flushed)) = (Arc::clone(admin), mpsc::channel());
    threads::start("control", move || _ = flushing.send(admin.flush()))?;
    match flushed.recv_timeout(FLUSH_TIMEOUT) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::error!("cannot flush what clients wrote: {error}"),
        Err(_) => bail!("what clients wrote has not been flushed in {FLUSH_TIMEOUT:?}"),
    }
    Ok(())
}
