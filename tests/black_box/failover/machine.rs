//! One member of a group.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};

use nfs4_tests::{Process, eventually, nfs4d, run_to_exit};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::network::{Host, signal};

pub struct Machine {
    pub name: &'static str,
    /// The arguments of `nfs4d serve`, except for the hooks. Changes take effect at the next start.
    pub arguments: Vec<String>,
    pub on_promote: String,
    pub on_demote: String,
    pub state_dir: PathBuf,
    pub supervisor: Option<Process>,
    pub host: Host,
}

impl Machine {
    pub fn command(&self) -> Command {
        let mut log = File::options();
        let log = log.create(true).append(true).open(self.log_path()).unwrap();
        let mut command = nfs4d();
        command
            .arg("serve")
            .args(&self.arguments)
            .args(["--listen", "0.0.0.0:2049", "--metrics", "0.0.0.0:9049"])
            .args(["--on-promote", &self.on_promote])
            .args(["--on-demote", &self.on_demote])
            .arg("--state-dir")
            .arg(&self.state_dir)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        command
    }

    pub fn start(&mut self) {
        self.supervisor = Some(self.host.spawn(&mut self.command()));
    }

    /// Starts nfs4d, expects it to exit with 1, and returns the last line of its log.
    pub async fn refusal(&mut self) -> String {
        self.start();
        assert_eq!(self.exit().await.code(), Some(1));
        self.log().lines().last().unwrap().into()
    }

    pub async fn stop(&mut self) {
        signal(self.supervisor_pid(), Signal::SIGTERM);
        assert!(self.exit().await.success());
    }

    async fn exit(&mut self) -> ExitStatus {
        let mut supervisor = self.supervisor.take().unwrap();
        let exited = async || Ok(supervisor.0.try_wait().unwrap().is_some());
        eventually("nfs4d to exit", exited).await.unwrap();
        supervisor.0.wait().unwrap()
    }

    pub fn supervisor_pid(&self) -> u32 {
        self.supervisor.as_ref().unwrap().0.id()
    }

    pub fn server_pid(&self) -> u32 {
        let status = self.status();
        assert_eq!(status["group"]["role"], "serving");
        status["pid"].as_u64().unwrap() as u32
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        run_to_exit(
            nfs4d()
                .args(arguments)
                .arg("--state-dir")
                .arg(&self.state_dir),
        )
    }

    /// Null if there is no answer.
    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.run(&["status", "--json"]).stdout).unwrap_or_default()
    }

    /// The whole response, or nothing.
    pub async fn get(&self, path: &str) -> String {
        let mut response = String::new();
        if let Ok(mut stream) = TcpStream::connect(self.address(9049)).await {
            let request = format!("GET {path} HTTP/1.0\r\n\r\n");
            let _ = stream.write_all(request.as_bytes()).await;
            let _ = stream.read_to_string(&mut response).await;
        }
        response
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        (self.host.nfs_address(), port).into()
    }

    pub async fn until_serving(&self) {
        let is_healthy = async || Ok(self.get("/healthz").await.starts_with("HTTP/1.1 200"));
        eventually("service", is_healthy).await.unwrap();
    }

    pub async fn until_standing_by(&self) {
        let is_listed = async || {
            let standbys = self.status()["group"]["standbys"].take();
            Ok(standbys
                .as_array()
                .is_some_and(|all| all.contains(&self.name.into())))
        };
        eventually("a standby", is_listed).await.unwrap();
    }

    pub async fn until_logged(&self, text: &str) {
        let is_logged = async || Ok(self.log().contains(text));
        eventually(text, is_logged).await.unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    fn log_path(&self) -> PathBuf {
        self.state_dir.with_extension("log")
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let log = self.log();
        // A test can also fail by returning an error. The harness shows this only for a failure.
        eprintln!("the log of {}:\n{log}", self.name);
        assert!(std::thread::panicking() || !log.contains("panicked"));
    }
}
