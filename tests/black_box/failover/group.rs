//! Two machines that share a directory, their etcd, and the address that their hooks move.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use nfs4_tests::{POLL, in_time, nfs4d};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::etcd::{Authentication, Cluster};
use super::machine::Machine;
use super::network::{Host, Network};

pub const SERVICE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 9, 9)), 2049);

/// The default of `--etcd-timeout`.
pub const ETCD_TIMEOUT: Duration = Duration::from_secs(5);

/// A socket that listens on port 2049, as `/proc/net/tcp` shows it. A paused server has one too.
const LISTENER: &str = ":0801 00000000:0000 0A";

pub struct Group {
    pub machines: [Machine; 2],
    pub etcd: Cluster,
    _network: Network,
    home: TempDir,
}

impl Group {
    /// Starts etcd, and neither machine.
    pub fn new(etcd_members: u8, authentication: Authentication) -> Self {
        // Builds nfs4d, if need be, before the test leaves the machine's network.
        drop(nfs4d());
        let (home, network) = (tempfile::tempdir().unwrap(), Network::enter());
        let etcd = Cluster::start(&network, etcd_members, authentication);
        let (export, events) = (home.path().join("export"), home.path().join("events"));
        fs::create_dir(&export).unwrap();
        let (export, events) = (export.to_str().unwrap(), events.display());
        let (a, b) = (network.add_host("a", 2), network.add_host("b", 3));
        let (near_a, near_b) = (a.path(), b.path());
        let machine = |name, host: Host, other: String| {
            let (service, switches, urls) = (SERVICE.ip(), network.path(), etcd.urls());
            let flags = ["--etcd", &urls, "--group", "homes"];
            let served = [
                export,
                "-o",
                "insecure,no_root_squash",
                "--allow",
                "10.0.1.1",
            ];
            Machine {
                name,
                arguments: served.into_iter().chain(flags).map(String::from).collect(),
                // This hook fences nothing, so the tests show what nfs4d ensures by itself.
                on_promote: format!(
                    "nsenter --net={other} grep -q '{LISTENER}' /proc/net/tcp &&
                         echo two servers >>{events}
                     echo promote {name} $NFS4D_UNFENCED >>{events}
                     ip address replace {service}/32 dev lo &&
                         nsenter --net={switches} ip route replace {service} via {}",
                    host.nfs_address()
                ),
                on_demote: format!(
                    "echo demote {name} >>{events}; ip address flush dev lo to {service}/32"
                ),
                state_dir: home.path().join(name),
                supervisor: None,
                host,
            }
        };
        Self {
            machines: [machine("a", a, near_b), machine("b", b, near_a)],
            etcd,
            _network: network,
            home,
        }
    }

    /// With an etcd of one member.
    pub fn small() -> Self {
        Self::new(1, Authentication::default())
    }

    /// Afterwards the first machine serves, and the second stands by.
    pub async fn start(&mut self) {
        let [a, b] = &mut self.machines;
        a.start();
        a.until_serving().await;
        b.start();
        b.until_standing_by().await;
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The lines that the hooks have logged.
    pub fn events(&self) -> Vec<String> {
        let events = fs::read_to_string(self.path("events")).unwrap_or_default();
        events.lines().map(String::from).collect()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        eprintln!("the hooks' events: {:?}", self.events());
    }
}

/// TCP would wait a second to repeat a SYN that went to a machine without the address.
pub async fn until_service_listens() {
    in_time("the service address", async {
        while !matches!(
            timeout(POLL * 10, TcpStream::connect(SERVICE)).await,
            Ok(Ok(_))
        ) {
            sleep(POLL).await;
        }
    })
    .await;
}
