//! Notifications to systemd. Without `NOTIFY_SOCKET` nothing is sent.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Weak};
use std::time::Duration;
use std::{env, io, thread};

use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, sendmsg_addr,
};
use sd_notify::NotifyState;

use crate::config::passed_sockets::StoreChanges;
use crate::endpoints::Instance;
use crate::process::threads;

const SEND_TIMEOUT: Duration = Duration::from_secs(1);

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// It lasts until the next [`ready`], which may come from the program that replaces this one.
pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

/// Gives the program that replaces this one the watchdog's whole time to start.
pub fn reset_watchdog() {
    if sd_notify::watchdog_enabled().is_some() {
        notify(&[NotifyState::Watchdog]);
    }
}

/// systemd keeps stored sockets open through a restart, and closes them at a stop.
pub fn update_store(changes: StoreChanges) {
    let named = |name: String| NotifyState::FdName(name.leak());
    for name in changes.removed {
        notify(&[NotifyState::FdStoreRemove, named(name)]);
    }
    for (name, socket) in changes.added {
        notify_with(&[NotifyState::FdStore, named(name)], Some(socket));
    }
}

pub fn while_reloading<T>(reload: impl FnOnce() -> T) -> T {
    reloading();
    let outcome = catch_unwind(AssertUnwindSafe(reload));
    ready();
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// A hung export does not starve the watchdog: a restart would not cure it, and would disturb the
/// clients of the others.
pub fn feed_watchdog(instance: Weak<impl Instance>) -> io::Result<()> {
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return Ok(());
    };
    threads::start_task("watchdog", move |_| {
        while let Some(responds) = instance.upgrade().map(|it| it.responds_within(timeout)) {
            if responds {
                send(&[NotifyState::Watchdog], None);
            }
            thread::sleep(timeout / 4);
        }
    })
}

fn notify(states: &[NotifyState<'static>]) {
    notify_with(states, None);
}

/// Messages queue while systemd does not read, so that none is lost or reordered.
fn notify_with(states: &[NotifyState<'static>], descriptor: Option<OwnedFd>) {
    type Message = (Vec<NotifyState<'static>>, Option<OwnedFd>, Sender<()>);
    static QUEUE: LazyLock<Sender<Message>> = LazyLock::new(|| {
        let (queue, messages) = mpsc::channel::<Message>();
        let _ = threads::start("notify", move || {
            for (states, descriptor, _sending) in messages {
                send(&states, descriptor);
            }
        });
        queue
    });
    if env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let (sending, sent) = mpsc::channel();
    match QUEUE.send((states.to_vec(), descriptor, sending)) {
        // Wait, because the process may be about to exit.
        Ok(()) => _ = sent.recv_timeout(SEND_TIMEOUT),
        // The thread could not be started.
        Err(mpsc::SendError((_, descriptor, _))) => send(states, descriptor),
    }
}

/// Blocks while systemd's socket is full.
fn send(states: &[NotifyState], descriptor: Option<OwnedFd>) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let text = String::from_iter(states.iter().map(|state| format!("{state}\n")));
    if let Err(error) = send_to(name.as_bytes(), &text, descriptor) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}

/// sd-notify's own functions would take `@name` for a path.
fn send_to(name: &[u8], text: &str, descriptor: Option<OwnedFd>) -> io::Result<()> {
    let address = match name.strip_prefix(b"@") {
        Some(name) => SocketAddrUnix::new_abstract_name(name)?,
        None => SocketAddrUnix::new(name)?,
    };
    let descriptors = Vec::from_iter(descriptor.iter().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    let (socket, text) = (UnixDatagram::unbound()?, [IoSlice::new(text.as_bytes())]);
    sendmsg_addr(socket, &address, &text, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}
