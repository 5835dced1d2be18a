//! The server's end of its link to the supervisor, and the timer that kills it at its deadline.
//!
//! The link is a socket on standard input. The supervisor sends deadlines, each as nanoseconds of
//! `CLOCK_BOOTTIME` in eight bytes. The server sends one byte once it serves.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use nfs4_server::Config;
use nix::sys::signal::{SigEvent, SigevNotify, Signal, raise};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use crate::election::{Leadership, boot_time};
use crate::etcd::Group;
use crate::store;

/// The value of the leader key. It is set only for a server that a supervisor starts.
pub(crate) const LEADER_VARIABLE: &str = "NFS4D_INTERNAL_LEADER";

pub struct SupervisorLink {
    leader: String,
    socket: UnixStream,
}

impl SupervisorLink {
    /// Returns `None` unless a supervisor started this process.
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let Ok(leader) = std::env::var(LEADER_VARIABLE) else {
            return Ok(None);
        };
        // The process was started as /proc/self/exe, so `ps` would show it as `exe`.
        let _ = rustix::thread::set_name(c"nfs4d");
        let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
        Ok(Some(Self { leader, socket }))
    }

    /// Has the server keep its state in etcd. `group` must not have connected yet.
    pub fn configure(&self, config: &mut Config, group: Group) {
        let leader = self.leader.clone();
        let leadership = Leadership { group, leader };
        config.external_store = Some(Box::new(|path| store::open(path, leadership)));
    }

    /// After this returns, the kernel kills the process at the last deadline received, even if the
    /// process is stopped. The process also ends when the supervisor does.
    pub fn arm_fence(&self) -> anyhow::Result<()> {
        let (socket, (report, armed)) = (self.socket.try_clone()?, mpsc::channel());
        let fence = thread::Builder::new().name("fence".into());
        fence.spawn(move || match Fence::arm(socket) {
            Ok(mut fence) => {
                let _ = report.send(Ok(()));
                // A panic must not drop the timer, which would disarm it.
                let _ = catch_unwind(AssertUnwindSafe(|| while fence.advance().is_ok() {}));
                let _ = raise(Signal::SIGKILL);
            }
            Err(error) => drop(report.send(Err(error))),
        })?;
        armed.recv()?.context("cannot set the server's deadline")
    }

    pub fn report_ready(&self) -> anyhow::Result<()> {
        Ok((&self.socket).write_all(b"\n")?)
    }
}

struct Fence {
    timer: Timer,
    socket: UnixStream,
}

impl Fence {
    fn arm(socket: UnixStream) -> anyhow::Result<Self> {
        let kill = SigEvent::new(SigevNotify::SigevSignal {
            signal: Signal::SIGKILL,
            si_value: 0,
        });
        let timer = Timer::new(ClockId::CLOCK_BOOTTIME, kill)?;
        let mut fence = Self { timer, socket };
        fence.advance()?;
        Ok(fence)
    }

    /// Waits for a deadline, and takes the newest if several have come.
    fn advance(&mut self) -> anyhow::Result<()> {
        let mut nanoseconds = [0; 8];
        self.socket.read_exact(&mut nanoseconds)?;
        while rustix::io::ioctl_fionread(&self.socket)? > 0 {
            self.socket.read_exact(&mut nanoseconds)?;
        }
        let deadline = Duration::from_nanos(u64::from_ne_bytes(nanoseconds));
        // This also rules out zero, which would disarm the timer.
        ensure!(deadline > boot_time(), "it has passed");
        let absolute = TimerSetTimeFlags::TFD_TIMER_ABSTIME;
        Ok((self.timer).set(Expiration::OneShot(deadline.into()), absolute)?)
    }
}
