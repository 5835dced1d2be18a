//! What one program passes to the next through `execve`.
//!
//! The variable `NFS4D_HANDOFF` holds the process's ID and the descriptor of a [`Note`] in JSON, which
//! names the other descriptors.

use std::env;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use nfs4_export::take_inherited;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use super::invocation::Invocation;
use crate::control::reports::Upgraded;
use crate::control::success;
use crate::endpoints::{control_socket, systemd};
use crate::process::{log, privileges, program};

const VARIABLE: &str = "NFS4D_HANDOFF";
/// Clients wait meanwhile.
const LOG_TIMEOUT: Duration = Duration::from_millis(200);

pub const NFS_PORT: &str = "nfs";
/// Those after the first, in their order.
pub const FURTHER_NFS_PORT: &str = "further-nfs";
pub const METRICS_PORT: &str = "metrics";
pub const CONTROL_SOCKET: &str = "control";
pub const STATE_DIR_LOCK: &str = "lock";
/// There may be several.
pub const PERMISSION_GROUP: &str = "permission-group";
const CALLER: &str = "caller";
const OLD_PROGRAM: &str = "old-program";

#[derive(Serialize, Deserialize)]
struct Note {
    invocation: Invocation,
    descriptors: Vec<(String, RawFd)>,
    /// Why the new program did not start, once the old one is tried again.
    failure: Option<String>,
}

pub struct Handoff {
    note: Note,
    file: File,
    /// In the order of the note's. A release passes on even those that it does not know.
    descriptors: Vec<OwnedFd>,
}

impl Handoff {
    /// Make and fill it before the stop, since a server may be short of descriptors.
    pub fn new(invocation: Invocation, caller: &UnixStream) -> io::Result<Self> {
        let mut handoff = Self {
            note: Note {
                invocation,
                descriptors: Vec::new(),
                failure: None,
            },
            file: memfd_create("handoff", MemfdFlags::CLOEXEC)?.into(),
            descriptors: Vec::new(),
        };
        handoff.add(CALLER, caller.as_fd())?;
        handoff.add(OLD_PROGRAM, program::open(program::RUNNING)?.as_fd())?;
        Ok(handoff)
    }

    pub fn add(&mut self, name: &str, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let copy = descriptor.try_clone_to_owned()?;
        self.note.descriptors.push((name.into(), copy.as_raw_fd()));
        self.descriptors.push(copy);
        Ok(())
    }

    /// Gives `None` unless this program is started by an upgrade.
    pub fn receive() -> anyhow::Result<Option<Self>> {
        let (value, own) = (env::var(VARIABLE), format!("{}:", std::process::id()));
        let Some(number) = value.as_ref().ok().and_then(|it| it.strip_prefix(&own)) else {
            return Ok(None);
        };
        let receive = || {
            let mut file = File::from(take_inherited(number.parse()?)?);
            file.rewind()?;
            let note: Note = serde_json::from_reader(BufReader::new(&file))?;
            let descriptors = note.descriptors.iter().map(|it| take_inherited(it.1));
            anyhow::Ok(Some(Self {
                descriptors: descriptors.collect::<Result<_, _>>()?,
                note,
                file,
            }))
        };
        receive().with_context(|| format!("cannot take over what {VARIABLE} names"))
    }

    pub fn invocation(&self) -> &Invocation {
        &self.note.invocation
    }

    /// Copies of the descriptors with this name. The handoff stays whole, for a way back.
    pub fn all(&self, name: &str) -> io::Result<Vec<OwnedFd>> {
        self.named(name).map(OwnedFd::try_clone).collect()
    }

    pub fn get<T: From<OwnedFd>>(&self, name: &str) -> io::Result<Option<T>> {
        Ok(self.all(name)?.pop().map(T::from))
    }

    pub fn require<T: From<OwnedFd>>(&self, name: &str) -> anyhow::Result<T> {
        let descriptor = self.get(name)?;
        descriptor.with_context(|| format!("the old program passed no descriptor `{name}`"))
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &OwnedFd> {
        let all = self.note.descriptors.iter().zip(&self.descriptors);
        all.filter_map(move |((its_name, _), it)| (its_name == name).then_some(it))
    }

    /// Executes the new program, or failing that the old one again. Returns only if both fail.
    pub fn pass_to(self, file: &Path) -> anyhow::Error {
        let error = self.execute(file);
        self.go_back(anyhow!(error).context("cannot run it"))
    }

    /// Follows a failed start. Returns only if the old program cannot be had either.
    pub fn go_back(mut self, cause: anyhow::Error) -> anyhow::Error {
        let cause = match self.note.failure {
            Some(_) => cause,
            None => {
                let program = self.invocation().program().display();
                let failure = format!("{program} could not start: {cause:#}");
                tracing::warn!("{failure}; going back to the old program");
                self.note.failure = Some(failure);
                let old = self.named(OLD_PROGRAM).next().map(program::path_of);
                self.execute(&old.unwrap_or_default()).into()
            }
        };
        let failure = self.note.failure.take().unwrap_or_default();
        let error = anyhow!(
            "{failure}; the old program could not start again, so nothing serves: {cause:#}"
        );
        self.answer(Err(anyhow!("{error}")));
        error
    }

    /// Tells the caller of `nfs4d upgrade` which program serves now.
    pub fn report_serving(self) {
        if let Some(failure) = &self.note.failure {
            tracing::info!("the old program serves again");
            return self.answer(Err(anyhow!("{failure}; the old program serves on")));
        }
        let program = self.invocation().program().display().to_string();
        let version = env!("CARGO_PKG_VERSION").into();
        tracing::info!("upgraded to {program} (version {version})");
        self.answer(success(Upgraded { version, program }));
    }

    fn answer(&self, answer: anyhow::Result<String>) {
        if let Ok(Some(caller)) = self.get::<UnixStream>(CALLER) {
            // The caller may have left.
            let _ = control_socket::send(&caller, answer);
        }
    }

    fn execute(&self, file: &Path) -> io::Error {
        if let Err(error) = self.prepare() {
            return error;
        }
        systemd::reset_watchdog();
        log::flush_within(LOG_TIMEOUT);
        privileges::keep_across_exec();
        let value = format!("{}:{}", std::process::id(), self.file.as_raw_fd());
        self.invocation().execute(file, (VARIABLE, &value))
    }

    fn prepare(&self) -> io::Result<()> {
        self.file.set_len(0)?;
        (self.file).write_all_at(&serde_json::to_vec(&self.note)?, 0)?;
        let descriptors = self.descriptors.iter().map(AsFd::as_fd);
        for descriptor in descriptors.chain([self.file.as_fd()]) {
            fcntl_setfd(descriptor, FdFlags::empty())?;
        }
        Ok(())
    }
}
