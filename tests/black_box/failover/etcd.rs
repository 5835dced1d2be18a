//! An etcd cluster, each member on a host of its own.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Command, Output};
use std::time::Instant;

use nfs4_tests::{POLL, Process, TIMEOUT, run_to_exit};
use serde_json::Value;
use tempfile::TempDir;

use super::network::{Host, Network};

/// The first member's number in the network.
pub const FIRST_HOST: u8 = 10;

/// How clients reach a cluster.
#[derive(Default)]
pub struct Authentication {
    pub is_encrypted: bool,
    pub etcd_flags: Vec<String>,
    pub etcdctl_flags: Vec<String>,
}

pub struct Member {
    pub process: Option<Process>,
    pub host: Host,
    url: String,
    command: Command,
}

impl Member {
    pub fn start(&mut self) {
        self.process = Some(self.host.spawn(&mut self.command));
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }
}

pub struct Cluster {
    pub members: Vec<Member>,
    pub etcdctl_flags: Vec<String>,
    home: TempDir,
}

impl Cluster {
    pub fn start(network: &Network, size: u8, authentication: Authentication) -> Self {
        // In memory, so that other tests' syncs cannot hold etcd up.
        let home = tempfile::tempdir_in("/dev/shm").unwrap();
        let hosts: Vec<_> = (0..size)
            .map(|index| network.add_host("etcd", FIRST_HOST + index))
            .collect();
        let peer_url = |host: &Host| format!("http://{}:2380", host.etcd_address());
        let peer = |host: &Host| format!("{}={}", host.etcd_address(), peer_url(host));
        let peers = hosts.iter().map(peer).collect::<Vec<_>>().join(",");
        let scheme = if authentication.is_encrypted {
            "https"
        } else {
            "http"
        };
        let member = |host: Host| {
            let name = host.etcd_address().to_string();
            let (url, peer_url) = (format!("{scheme}://{name}:2379"), peer_url(&host));
            let mut command = Command::new("etcd");
            command
                .args(["--name", &name, "--initial-cluster", &peers])
                .args([
                    "--listen-client-urls",
                    &url,
                    "--advertise-client-urls",
                    &url,
                ])
                .args(["--listen-peer-urls", &peer_url])
                .args(["--initial-advertise-peer-urls", &peer_url])
                // Without it, a member that comes back can force one election after another.
                .arg("--pre-vote")
                .args(&authentication.etcd_flags)
                .current_dir(&home)
                .stderr(File::create(home.path().join(name + ".log")).unwrap());
            let process = Some(host.spawn(&mut command));
            Member {
                process,
                host,
                url,
                command,
            }
        };
        let cluster = Self {
            members: hosts.into_iter().map(member).collect(),
            etcdctl_flags: authentication.etcdctl_flags,
            home,
        };
        cluster.wait_until_whole();
        cluster
    }

    pub fn urls(&self) -> String {
        let urls: Vec<_> = self.members.iter().map(|it| &*it.url).collect();
        urls.join(",")
    }

    pub fn wait_until_whole(&self) {
        let start = Instant::now();
        while !self.try_etcdctl("endpoint health").status.success() {
            assert!(start.elapsed() < TIMEOUT, "etcd is not healthy");
            std::thread::sleep(POLL);
        }
    }

    /// On a loaded machine an election can begin at any time, and etcdctl can give up on a member.
    pub fn leader(&self) -> usize {
        let leads = |it: &Value| it["Status"]["leader"] == it["Status"]["header"]["member_id"];
        let start = Instant::now();
        loop {
            let output = self.try_etcdctl("endpoint status --write-out json");
            let statuses: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
            match statuses.iter().position(leads) {
                Some(leader) if statuses.len() == self.members.len() => return leader,
                _ => assert!(start.elapsed() < TIMEOUT, "etcd has no leader: {output:?}"),
            }
            std::thread::sleep(POLL);
        }
    }

    pub fn etcdctl(&self, arguments: &str) -> String {
        let output = self.try_etcdctl(arguments);
        assert!(output.status.success(), "etcdctl {arguments}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn put(&self, key: &str, value: &[u8]) {
        let input = tempfile::tempfile().unwrap();
        input.write_all_at(value, 0).unwrap();
        let mut command = Command::new("etcdctl");
        command.args(["--endpoints", &self.urls(), "put", key]);
        let output = run_to_exit(command.args(&self.etcdctl_flags).stdin(input));
        assert!(output.status.success(), "etcdctl put {key}: {output:?}");
    }

    pub fn try_etcdctl(&self, arguments: &str) -> Output {
        run_to_exit(
            Command::new("etcdctl")
                .args(["--endpoints", &self.urls()])
                .args(&self.etcdctl_flags)
                .args(arguments.split(' ')),
        )
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for name in self.members.iter().map(|it| it.host.etcd_address()) {
            let log = fs::read(self.home.path().join(format!("{name}.log"))).unwrap_or_default();
            eprintln!("the log of etcd {name}:\n{}", String::from_utf8_lossy(&log));
        }
    }
}
