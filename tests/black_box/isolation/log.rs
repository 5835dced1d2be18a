//! A log or an output that nobody reads holds up no request.

use std::fs;

use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::http::{get_at, metrics_address, with_metrics};
use nfs4_tests::{Pipe, Process, Setup, eventually, nfs4d, output_of};
use nfs4_wire::{CompoundArgs, Op};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// At the debug level, this logs more than the server keeps.
async fn provoke_lines(client: &Client) -> Result<()> {
    let mut request = CompoundArgs::new(0, vec![Op::PutRootFh; 1000]);
    request.tag = vec![0; 1000].into();
    let connection = client.connection();
    for _ in 0..2 {
        let reply = connection.compound(client.credential(), &request).await?;
        assert!(reply.status.is_ok());
    }
    Ok(())
}

#[tokio::test]
async fn lines_that_nobody_reads_are_dropped_and_counted() -> Result<()> {
    let mut log = Pipe::create();
    let script = format!(r#"exec "$@" 2>{}"#, log.path().display());
    let setup = Setup {
        wrapper: ["sh", "-c", &script, "sh"].map(String::from).into(),
        ..with_metrics(Setup::privileged())
    };
    let setup = setup.flag("--log-level", "debug");
    let mut server = setup.flag("--health-timeout", "1").start();
    log.read_until("/metrics").await?;
    let http = metrics_address(&log.text);

    log.fill();
    let client = server.client(0).await;
    provoke_lines(&client).await?;
    let (_, metrics) = get_at(http, "/metrics");
    let count = |line: &str| Some(line.strip_prefix("nfs4d_log_lines_dropped_total ")?.into());
    let dropped: String = metrics.lines().find_map(count).unwrap();
    assert_ne!(dropped, "0");
    eventually("a warning from a healthy server", async || {
        let (code, body) = get_at(http, "/healthz");
        Ok(code == 200 && body.contains("warning: the task `log` has been stuck"))
    })
    .await?;

    log.read_until(&format!("dropped {dropped} lines")).await?;
    log.fill();
    client.renew().await?;
    assert!(server.stop().success());
    Ok(())
}

#[tokio::test]
async fn the_server_starts_and_stops_while_neither_output_is_read() -> Result<()> {
    let mut output = Pipe::create();
    output.fill();
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    fs::create_dir(home.join("export")).unwrap();
    let mut command = nfs4d();
    command.current_dir(home).env("NFS4D_STATE_DIR", "state");
    command.args(["serve", "export", "-oinsecure", "--listen=127.0.0.1:0"]);
    command.stdout(output.writer()).stderr(output.writer());
    let mut server = Process(command.spawn().unwrap());
    let server = &mut server.0;

    let mut status = Value::Null;
    eventually("the start", async || {
        let arguments = ["status", "--json", "--state-dir"];
        let (_, text, _) = output_of(nfs4d().args(arguments).arg(home.join("state")));
        status = serde_json::from_str(&text).unwrap_or_default();
        Ok(!status.is_null())
    })
    .await?;
    let address = status["address"].as_str().unwrap().parse().unwrap();
    let served = Client::connect(address, ClientOptions::minor(1)).await;
    kill(Pid::from_raw(server.id() as i32), Signal::SIGTERM).unwrap();
    eventually("the exit", async || {
        Ok(server.try_wait().unwrap().is_some())
    })
    .await?;
    assert!(server.wait().unwrap().success());
    served.map(drop)
}
