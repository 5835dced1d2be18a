//! Metrics, the health check, `nfs4d probe` and the log.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::http::{exchange, get, metrics_address, with_metrics};
use nfs4_tests::{Fixture, Server, Setup, eventually, nfs4d, output_of, walk};
use nfs4_wire::rpc::Credential;
use nfs4_wire::{CompoundArgs, Op, Stability, StateId, Status};
use serde_json::Value;

const DASHBOARD: &str = include_str!("../../../crates/nfs4d/dist/grafana-dashboard.json");

fn probe(server: impl ToString, timeout: &str) -> (i32, String, String) {
    output_of(nfs4d().args(["probe", &server.to_string(), "--timeout", timeout]))
}

#[tokio::test]
async fn metrics_count_operations_errors_and_state() -> Result<()> {
    let fixture = Fixture::with(with_metrics(Setup::default()), 1).await?;
    let (_owner, file) = fixture.open("a", "file", Open::write()).await?;
    for _ in 0..3 {
        fixture.write(&file.handle, file.stateid).await?;
        assert_eq!(
            fixture
                .client
                .remove(&fixture.root, "absent")
                .await
                .status(),
            Status::NOENT
        );
    }
    let (code, metrics) = get(&fixture.server, "/metrics");
    assert_eq!(code, 200);
    for line in [
        r#"nfs4d_operations_total{operation="WRITE"} 3"#,
        r#"nfs4d_operations_total{operation="REMOVE"} 3"#,
        r#"nfs4d_errors_total{operation="REMOVE",status="NOENT"} 3"#,
        r#"nfs4d_operation_duration_seconds_count{operation="WRITE"} 3"#,
        r#"nfs4d_operation_duration_seconds_bucket{le="+Inf",operation="WRITE"} 3"#,
        "nfs4d_clients 1",
        "nfs4d_opens 1",
        "nfs4d_grace 0",
        "# EOF",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} in {metrics}");
    }
    assert!(!metrics.contains(r#"errors_total{operation="WRITE""#));
    assert!(!metrics.contains("\nnfs4d_descriptors 0\n"));
    fixture.client.commit(&file.handle).await?;
    assert!(
        get(&fixture.server, "/metrics")
            .1
            .contains("\nnfs4d_unwritten_bytes 0\n")
    );
    Ok(())
}

#[tokio::test]
async fn an_export_has_its_series_for_as_long_as_it_is_exported() -> Result<()> {
    let line = |name: &str| format!("$/{name} 127.0.0.1(rw,insecure,no_root_squash)\n");
    let (kept, gone) = (line("kept"), line(r"a\042\012"));
    let mut server = with_metrics(Setup::default())
        .exports("$ 127.0.0.1")
        .start();
    server.make_directories("kept");
    server.make_directories("a\"\n");
    server.write_file("kept/file", "0123456789");
    server.reload(&format!("{kept}{gone}"));
    let client = server.client(1).await;
    let file = walk(&server, &client, "kept/file").await?;
    let export = server.setup.export.canonicalize().unwrap();
    let value = |server: &Server, metric: &str, name: &str| {
        let start = format!(
            "nfs4d_{metric}_total{{export=\"{}/{name}\"}} ",
            export.display()
        );
        let metrics = get(server, "/metrics").1;
        metrics
            .lines()
            .find_map(|it| it.strip_prefix(&start)?.parse::<f64>().ok())
    };
    let lookups = value(&server, "export_operations", "kept").unwrap();
    assert_eq!(
        value(&server, "export_operations", r#"a\"\\x0a"#),
        Some(0.0)
    );

    let anyone = StateId::ANONYMOUS;
    client.read(&file, anyone, 3, 100).await?;
    client
        .write(&file, anyone, 0, "abc", Stability::Unstable)
        .await?;
    server.reload(&kept);
    client
        .write(&file, anyone, 0, "de", Stability::Unstable)
        .await?;
    for (metric, expected) in [
        ("export_operations", lookups + 3.0),
        ("export_read_bytes", 7.0),
        ("export_written_bytes", 5.0),
        ("throttled_seconds", 0.0),
    ] {
        assert_eq!(value(&server, metric, "kept"), Some(expected), "{metric}");
    }
    assert!(!get(&server, "/metrics").1.contains("x0a"));
    Ok(())
}

#[tokio::test]
async fn the_dashboard_names_only_real_metrics() -> Result<()> {
    let fixture = Fixture::with(with_metrics(Setup::default()), 1).await?;
    assert!(
        fixture
            .client
            .lookup(&fixture.root, "absent")
            .await
            .is_err()
    );
    let (_, metrics) = get(&fixture.server, "/metrics");
    let real: Vec<_> = metrics
        .lines()
        .filter_map(|it| it.split(['{', ' ']).next())
        .collect();
    let promql = [
        "sum",
        "by",
        "rate",
        "histogram_quantile",
        "label_values",
        "__rate_interval",
    ];
    let labels = ["instance", "operation", "status", "le", "export", "state"];

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let servers = &dashboard["templating"]["list"][1]["query"];
    for query in targets.map(|target| &target["expr"]).chain([servers]) {
        let words = query
            .as_str()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let names: Vec<_> = words
            .filter(|it| it.contains(char::is_alphabetic))
            .filter(|it| !promql.contains(it) && !labels.contains(it))
            .collect();
        assert!(
            matches!(names[..], [name] if real.contains(&name)),
            "{query}"
        );
    }
    Ok(())
}

#[test]
fn other_http_requests_get_their_status() {
    let server = with_metrics(Setup::default()).start();
    let http = metrics_address(&server.log());
    assert_eq!(get(&server, "/").0, 404);
    assert_eq!(get(&server, "/metrics?x=1").0, 200);
    assert_eq!(
        exchange(http, "HEAD /metrics HTTP/1.0\r\n\r\n"),
        (200, String::new())
    );
    assert_eq!(exchange(http, "PUT /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(exchange(http, "\0\0\0\0").0, 400);
}

#[tokio::test]
async fn the_health_check_leaves_no_trace_and_notices_a_removed_export() -> Result<()> {
    let server = with_metrics(Setup::default())
        .flag("--health-timeout", "60")
        .start();
    let export = server.setup.export.canonicalize().unwrap();
    let modified = || export.metadata().unwrap().modified().unwrap();
    let before = modified();
    assert_eq!(
        get(&server, "/healthz"),
        (200, format!("ok {}\n", export.display()))
    );
    assert_eq!(modified(), before);
    fs::remove_dir(&export).unwrap();
    eventually("a failure", async || Ok(get(&server, "/healthz").0 == 503)).await?;
    let failure = format!("failed {}: ", export.display());
    assert!(get(&server, "/healthz").1.starts_with(&failure));
    Ok(())
}

#[test]
fn a_probe_passes_whether_or_not_it_is_admitted() {
    for (option, finding) in [
        ("insecure", "serves the root"),
        ("secure", "does not admit"),
    ] {
        let server = Setup::default().options(option).start();
        let (code, output, errors) = probe(server.address(), "60");
        assert!(code == 0 && output.contains(finding), "{output}{errors}");
    }
}

#[test]
fn a_probe_fails_on_silence_and_on_another_protocol() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let (code, _, errors) = probe(address, "0.1");
    assert!(code == 1 && errors.contains("no answer"), "{errors}");

    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.write_all(b"220 ready\r\n");
        }
    });
    let (code, _, errors) = probe(address, "50");
    assert!(
        code == 1 && errors.contains("connection has ended"),
        "{errors}"
    );
    assert_eq!(output_of(nfs4d().args(["probe", "2049"])).0, 2);
}

async fn log_of_a_tagged_compound(format: &str, level: &str) -> Result<String> {
    let setup = Setup::default().flag("--log-format", format);
    let server = setup.flag("--log-level", level).start();
    let mut request = CompoundArgs::new(0, vec![Op::PutRootFh]);
    request.tag = (&b"a\nb\xff"[..]).into();
    let client = server.client(0).await;
    client
        .connection()
        .compound(&Credential::sys(0, 0), &request)
        .await?;
    Ok(server.log())
}

#[tokio::test]
async fn the_debug_log_has_a_span_for_each_compound() -> Result<()> {
    let log = log_of_a_tagged_compound("text", "debug").await?;
    assert!(
        log.contains(r"minor=0 tag=a\x0ab\xff}: operation=PUTROOTFH status=OK"),
        "{log}"
    );
    let log = log_of_a_tagged_compound("text", "info").await?;
    assert!(!log.contains("PUTROOTFH"), "{log}");

    let log = log_of_a_tagged_compound("json", "debug").await?;
    let events: Vec<Value> = log
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect();
    let event = events
        .iter()
        .find(|it| it["operation"] == "PUTROOTFH")
        .unwrap();
    assert_eq!(event["span"]["name"], "compound");
    assert_eq!(event["span"]["tag"], r"a\x0ab\xff");
    Ok(())
}

#[test]
fn a_path_cannot_break_a_line_of_the_log() {
    let server = Setup::default()
        .exports("$ 127.0.0.1(ro)\n$/a\\012b 127.0.0.1(ro)")
        .start();
    server.wait_for_log(r"/a\x0ab: No such file");
}
