//! Two switches, and hosts that are plugged into both. The namespaces have no names, so they go
//! with the test's process.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::thread;

use nfs4_tests::{Process, run};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, sethostname};

fn own_namespace(kind: &str) -> File {
    File::open(format!("/proc/thread-self/ns/{kind}")).unwrap()
}

fn path_of(namespace: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), namespace.as_raw_fd())
}

fn ip(arguments: &str) {
    run(Command::new("ip").args(arguments.split(' ')));
}

pub fn signal(process: u32, signal: Signal) {
    kill(Pid::from_raw(process as i32), signal).unwrap();
}

/// While it exists, the thread that made it is in the namespace of the switches.
pub struct Network {
    outside: File,
    switches: File,
}

impl Network {
    pub fn enter() -> Self {
        let outside = own_namespace("net");
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        ip("link set lo up");
        for (switch, number) in [("nfs", 1), ("etcd", 2)] {
            // Otherwise a bridge's address changes with its ports.
            ip(&format!(
                "link add name {switch} up address 02:00:00:00:00:0{number} type bridge"
            ));
            ip(&format!("address add 10.0.{number}.1/24 dev {switch}"));
        }
        let switches = own_namespace("net");
        Self { outside, switches }
    }

    pub fn path(&self) -> String {
        path_of(&self.switches)
    }

    pub fn add_host(&self, name: &str, number: u8) -> Host {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS).unwrap();
            sethostname(name).unwrap();
            [own_namespace("net"), own_namespace("uts")]
        };
        let namespaces = thread::scope(|scope| scope.spawn(create).join().unwrap());
        let host = Host { number, namespaces };
        for (switch, address) in [("nfs", host.nfs_address()), ("etcd", host.etcd_address())] {
            let peer = format!("peer name {switch} netns {}", host.path());
            ip(&format!(
                "link add name {switch}{number} up master {switch} type veth {peer}"
            ));
            host.within(|| {
                ip(&format!("address add {address}/24 dev {switch}"));
                ip(&format!("link set dev {switch} up"));
            });
        }
        host.within(|| ip("link set lo up"));
        host
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        setns(&self.outside, CloneFlags::CLONE_NEWNET).unwrap();
    }
}

pub struct Host {
    number: u8,
    namespaces: [File; 2],
}

impl Host {
    pub fn nfs_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 1, self.number)
    }

    pub fn etcd_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 2, self.number)
    }

    pub fn path(&self) -> String {
        path_of(&self.namespaces[0])
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        let child = self.within(|| command.spawn());
        Process(child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    /// The host's packets to etcd are dropped, with no error.
    pub fn cut_from_etcd(&self) {
        ip(&format!("link set dev etcd{} nomaster", self.number));
    }

    pub fn reconnect(&self) {
        ip(&format!("link set dev etcd{} master etcd", self.number));
    }

    fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter_and_work = || {
            for namespace in &self.namespaces {
                setns(namespace, CloneFlags::empty()).unwrap();
            }
            work()
        };
        thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }
}
