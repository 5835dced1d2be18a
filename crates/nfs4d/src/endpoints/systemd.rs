//! Notifications to systemd. Without `NOTIFY_SOCKET` nothing is sent.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Weak};
use std::time::Duration;
use std::{env, io, thread};

use sd_notify::NotifyState;

use crate::endpoints::Instance;
use crate::process::threads;

const SEND_TIMEOUT: Duration = Duration::from_secs(1);

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

pub fn while_reloading<T>(reload: impl FnOnce() -> T) -> T {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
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
                send(&[NotifyState::Watchdog]);
            }
            thread::sleep(timeout / 4);
        }
    })
}

/// Messages queue while systemd does not read, so that none is lost or reordered.
fn notify(states: &[NotifyState<'static>]) {
    type Message = (Vec<NotifyState<'static>>, Sender<()>);
    static QUEUE: LazyLock<Sender<Message>> = LazyLock::new(|| {
        let (queue, messages) = mpsc::channel::<Message>();
        let _ = threads::start("notify", move || {
            for (states, _sending) in messages {
                send(&states);
            }
        });
        queue
    });
    if env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let (sending, sent) = mpsc::channel();
    match QUEUE.send((states.to_vec(), sending)) {
        // Wait, because the process may be about to exit.
        Ok(()) => _ = sent.recv_timeout(SEND_TIMEOUT),
        // The thread could not be started.
        Err(_) => send(states),
    }
}

/// Blocks while systemd's socket is full.
fn send(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
