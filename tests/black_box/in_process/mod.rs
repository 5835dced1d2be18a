//! The server inside the test's process, where a hook can reach its file system calls.
//!
//! This is not in the harness library because hooks need the feature `instruments`. As a
//! dev-dependency, that feature stays out of a plain `cargo build`.

mod call_blocker;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use nfs4_client::{Client, ClientOptions};
use nfs4_export::Hook;
use nfs4_export::policy::{ExportSpec, Options};
use nfs4_server::admin::Admin;
use nfs4_server::{Config, Server};
use tempfile::TempDir;

pub use call_blocker::CallBlocker;

/// Serves an empty `sync` export to unprivileged ports, squashing nobody.
pub struct InProcessServer {
    server: Server,
    home: TempDir,
}

impl InProcessServer {
    pub fn start(hook: Arc<dyn Hook>) -> Self {
        Self::start_with(hook, |_| {})
    }

    pub fn start_with(hook: Arc<dyn Hook>, adjust: impl FnOnce(&mut Config)) -> Self {
        Self::configured(|config| {
            config.instruments.file_system = Some(hook);
            adjust(config);
        })
    }

    pub fn configured(configure: impl FnOnce(&mut Config)) -> Self {
        let home = tempfile::tempdir().unwrap();
        let directory = home.path().join("export");
        fs::create_dir(&directory).unwrap();
        let options = Options::default().with("rw,sync,insecure,no_root_squash");
        let export = ExportSpec::for_loopback(directory, options.unwrap());
        let mut config = Config::new([export], home.path().join("state"));
        config.force_delegations = true;
        configure(&mut config);
        let listener = nfs4_server::listen(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let server = Server::start(listener, config).unwrap();
        Self { server, home }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn admin(&self) -> Admin {
        self.server.admin()
    }

    /// A new client that calls as root.
    pub async fn client(&self, minor: u32) -> Client {
        let options = ClientOptions::minor(minor);
        Client::connect(self.server.address(), options)
            .await
            .unwrap()
    }

    /// Where a name in the export is on this machine.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("export").join(name)
    }
}
