//! Runs the `nfs4-bench` program briefly, on tiny files.

use std::fs;
use std::net::Ipv4Addr;
use std::process::{Command, Output};

use clap::ValueEnum;
use nfs4_bench::data_path::WORKLOADS;
use nfs4_bench::metadata::Row;
use nfs4_bench::scale::Neighbour;
use nfs4_bench::scratch::Scratch;
use nfs4_export::policy::{ExportSpec, Options};
use nfs4_server::{Config, Server};
use serde_json::Value;

const BRIEFLY: &str = "--seconds 0.02 --rounds 2 --shrink 256";

fn bench(words: &str) -> Output {
    let parent = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_nfs4-bench"));
    let output = command
        .args(words.split(' '))
        .arg("--temp-dir")
        .arg(parent.path())
        .output();
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    output.unwrap()
}

#[track_caller]
fn text(words: &str) -> String {
    let output = bench(&format!("{words} {BRIEFLY}"));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Checks the figures of a comparison, and gives the rivals' names.
#[track_caller]
fn rivals(words: &str) -> Vec<String> {
    let reports: Vec<Value> = serde_json::from_str(&text(&format!("{words} --json"))).unwrap();
    let check = |report: &Value| {
        let [own, rival] = [0, 1].map(|index| &report["servers"][index]);
        let ratio = own["median"].as_f64().unwrap() / rival["median"].as_f64().unwrap();
        assert!((report["ratio"].as_f64().unwrap() / ratio - 1.0).abs() < 1e-9);
        assert_eq!(own["rounds"].as_array().unwrap().len(), 2);
        assert!(rival["cpu_us_per_request"].is_f64());
        rival["server"].as_str().unwrap().into()
    };
    reports.iter().map(check).collect()
}

#[test]
fn every_baseline_runs() {
    let mut rivals = rivals("baselines --no-ext4");
    rivals.dedup();
    assert_eq!(rivals, ["flush-lock", "read-lock", "reject", "one-queue"]);
}

#[test]
#[ignore = "needs root"]
fn ganesha_runs_on_a_fresh_ext4() {
    assert_eq!(rivals("ganesha mixed"), ["ganesha"]);
}

#[test]
#[ignore = "needs root"]
fn no_other_ganesha_replaces_one_that_does_not_run() {
    for (program, complaint) in [("/absent", "cannot run"), ("true", "gives no version")] {
        let output = Command::new(env!("CARGO_BIN_EXE_nfs4-bench"))
            .args(format!("metadata getattr --no-ext4 {BRIEFLY}").split(' '))
            .env("GANESHA_PROGRAM", program)
            .output()
            .unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && log.contains(complaint), "{log}");
    }
}

fn serve(options: &str) -> (Scratch, Server) {
    let scratch = Scratch::directory(&std::env::temp_dir()).unwrap();
    let options = Options::default().with(options).unwrap();
    let config = Config::new(
        [ExportSpec::for_loopback(scratch.export(), options)],
        scratch.state(),
    );
    let listener = nfs4_server::listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    (scratch, Server::start(listener, config).unwrap())
}

#[test]
fn every_workload_runs_on_a_given_server_and_leaves_nothing_there() {
    let (scratch, server) = serve("rw,insecure");
    let table = text(&format!(
        "run --minor 0 --connections 2 --server {}",
        server.address()
    ));
    let rows = table
        .lines()
        .skip(1)
        .map(|row| row.split(' ').next().unwrap());
    assert!(
        rows.eq(WORKLOADS.iter().map(|workload| workload.name)),
        "{table}"
    );
    assert_eq!(fs::read_dir(scratch.export()).unwrap().count(), 0);
}

#[test]
fn every_case_of_scale_runs() {
    let output = bench("scale --no-ext4 --json --seconds 0.02 --rounds 1 --shrink 1000");
    assert!(output.status.success(), "{output:?}");
    let tables: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let column = |case: &str, column: &str| -> Vec<f64> {
        let table = tables.iter().find(|it| it["case"] == case).unwrap();
        let rows = table["rows"].as_array().unwrap();
        rows.iter()
            .map(|row| row[column].as_f64().unwrap())
            .collect()
    };
    assert_eq!(column("opens", "count"), [0.0, 1000.0, 0.0, 1000.0, 0.0]);
    assert_eq!(column("clients", "count"), [0.0, 10.0, 0.0, 10.0, 0.0]);
    assert_eq!(
        column("growth", "usual"),
        [1.0, 1.0, 1.0, 100.0, 100.0, 10.0, 10.0, 10.0]
    );
    let p99 = column("flood", "p99_ms");
    assert_eq!(p99.len(), 9);
    for (row, ratio) in column("flood", "p99_ratio").into_iter().enumerate() {
        assert!((ratio * p99[row % 3] / p99[row] - 1.0).abs() < 1e-9);
    }
    let tenths: Vec<_> = (0..=10).map(|part| f64::from(part * 100)).collect();
    assert_eq!(column("small-files", "count"), tenths);
    assert!(column("small-files", "resident_mib")[10] > 1.0);
}

/// The rows of a case that runs the `nfs4d` program.
fn rows_with_nfs4d(words: &str) -> Vec<Value> {
    let nfs4d = nfs4_tests::nfs4d();
    let program = nfs4d.get_program().display();
    let tables = text(&format!("scale {words} --json --nfs4d {program}"));
    let tables: Vec<Value> = serde_json::from_str(&tables).unwrap();
    tables[0]["rows"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs root"]
fn many_exports_are_served_without_an_error() {
    let rows = rows_with_nfs4d("exports");
    let figures = |name: &str| {
        let row = rows.iter().find(|row| row["name"] == name).unwrap();
        ["one", "many"].map(|column| row[column].as_f64().unwrap())
    };
    assert_eq!(figures("exports"), [1.0, 20.0]);
    assert_eq!(figures("errors"), [0.0, 0.0]);
    assert!(figures("open and close on all, p50 us")[1] > 0.0);
}

#[test]
#[ignore = "needs root"]
fn one_user_is_served_beside_each_flood_of_another() {
    let rows = rows_with_nfs4d("users");
    assert_eq!(rows.len(), 15);
    assert!(
        rows.iter().all(|row| row["p99_ms"].as_f64() > Some(0.0)),
        "{rows:?}"
    );
}

#[test]
#[ignore = "needs root"]
fn no_neighbour_causes_an_error_or_a_delay() {
    let rows = rows_with_nfs4d("neighbours");
    assert_eq!(rows.len(), 1 + Neighbour::value_variants().len());
    for row in &rows {
        assert!(row["errors"] == 0.0 && row["delays"] == 0.0, "{row}");
        assert_eq!(row["held"] == 0.0, row["name"] == "alone", "{row}");
        for ratio in ["getattr_ratio", "open_ratio", "lock_ratio", "read_ratio"] {
            assert!(row[ratio].is_f64(), "{row}");
        }
    }
}

fn restart_rows(restarts: &str) -> Vec<Value> {
    let nfs4d = nfs4_tests::nfs4d();
    let program = nfs4d.get_program().display();
    let output = bench(&format!(
        "scale restart --restart {restarts} --nfs4d {program} --rounds 1 --shrink 980 --json"
    ));
    assert!(output.status.success(), "{output:?}");
    let tables: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    tables[0]["rows"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_refuses_no_connection_and_no_restart_waits_for_the_idle_client() {
    let rows = restart_rows("upgrade,stop-and-start");
    let opens = rows.iter().map(|row| row["opens"].as_f64().unwrap());
    assert!(opens.eq([11.0, 11.0, 1021.0, 1021.0]), "{rows:?}");
    for row in &rows {
        // A wait for the idle client would outlast the benchmark's patience.
        assert!(row["pause_s"].as_f64() > Some(0.0), "{row}");
        let is_upgrade = row["name"] == "nfs4d upgrade";
        assert_eq!(row["stop_s"].is_null(), is_upgrade, "{row}");
        assert!(!is_upgrade || row["refused"] == 0.0, "{row}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_restart_of_ganesha_waits_for_the_idle_client() {
    let [few, many] = restart_rows("ganesha").try_into().unwrap();
    assert_eq!(few["opens"], 11.0);
    // It runs out of its 1,024 descriptors.
    let held = many["opens"].as_f64().unwrap();
    assert!((512.0..1021.0).contains(&held), "{many}");
    for row in [few, many] {
        // Ganesha counts whole seconds.
        let least = row["grace_s"].as_f64().unwrap() - 1.0;
        assert!(row["pause_s"].as_f64() > Some(least), "{row}");
        assert!(row["refused"].as_f64() > Some(0.0), "{row}");
    }
}

fn metadata(words: &str) -> Vec<Value> {
    serde_json::from_str(&text(&format!("metadata {words} --json"))).unwrap()
}

fn servers(row: &Value) -> Vec<&str> {
    let servers = row["servers"].as_array().unwrap().iter();
    servers.map(|it| it["server"].as_str().unwrap()).collect()
}

#[test]
fn every_metadata_row_runs_on_nfs4d_alone() {
    let rows = metadata("--no-ext4 --only-nfs4d");
    assert_eq!(rows.len(), Row::value_variants().len());
    for row in rows {
        assert_eq!(servers(&row), ["nfs4d"]);
        assert!(row["ratio"].is_null());
        let own = &row["servers"][0];
        assert_eq!(own["rounds"].as_array().unwrap().len(), 2);
        for figure in ["median", "p99_us", "client_cpu_us_per_request"] {
            assert!(own[figure].as_f64().unwrap() > 0.0, "{row}");
        }
    }
}

#[test]
fn metadata_rows_run_on_a_given_server_and_leave_its_files_alone() {
    let (scratch, server) = serve("rw,insecure,no_root_squash,async");
    let (address, local) = (server.address().to_string(), scratch.export().join("dir"));
    fs::create_dir_all(local.join("precious")).unwrap();
    let rows = metadata(&format!(
        "open-close one-dir-async remove-async --server {address} --path /dir --local-path {}",
        local.display()
    ));
    assert!(rows.len() == 3 && rows.iter().all(|row| servers(row) == [&address]));
    let left = fs::read_dir(local).unwrap();
    assert!(left.map(|it| it.unwrap().file_name()).eq(["precious"]));
}

#[test]
fn delegations_are_counted_and_their_absence_is_reported() {
    let rows = metadata("open-delegated opentest-async --no-ext4 --only-nfs4d");
    let [asked, unasked] = [0, 1].map(|index| &rows[index]["servers"][0]);
    assert!(asked["opens"].as_u64() > Some(0), "{asked}");
    match nfs4_server::PermissionGroups::new() {
        Ok(_) => assert_eq!(asked["delegations"], asked["opens"]),
        Err(_) => assert_eq!(asked["delegations"], 0),
    }
    assert_eq!(unasked["delegations"], 0);
    let table = text("metadata open-delegated --no-ext4 --only-nfs4d --no-callbacks");
    assert!(table.contains("nfs4d granted no delegation"), "{table}");
}

#[test]
fn one_connection_is_compared_with_several() {
    for row in metadata("open-close opentest-async --no-ext4 --beside-connections 8") {
        assert_eq!(servers(&row), ["nfs4d", "nconnect=8"]);
        assert!(row["ratio"].is_f64(), "{row}");
    }
}

#[test]
fn a_metadata_comparison_has_a_ratio_a_floor_and_charts() {
    let charts = tempfile::tempdir().unwrap();
    let directory = charts.path().display();
    let row = &metadata(&format!("opentest-mutex --no-ext4 --charts {directory}"))[0];
    assert_eq!(servers(row), ["nfs4d", "global-mutex", "floor"]);
    let [own, rival] = [0, 1].map(|index| row["servers"][index]["median"].as_f64().unwrap());
    assert!((row["ratio"].as_f64().unwrap() * rival / own - 1.0).abs() < 1e-9);
    for name in ["ratios", "cpu", "p99"] {
        let svg = fs::read_to_string(format!("{directory}/metadata-{name}.svg")).unwrap();
        assert!(
            svg.contains("opentest-mutex") && svg.contains("<rect"),
            "{svg}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn every_metadata_row_runs_beside_its_rival_on_a_fresh_ext4() {
    let output = bench("metadata --seconds 0.02 --rounds 1 --shrink 64 --json");
    assert!(output.status.success(), "{output:?}");
    for row in serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap() {
        assert_eq!(servers(&row).len(), 3);
        assert!(row["ratio"].is_f64(), "{row}");
        let [own, rival] = [0, 1].map(|index| &row["servers"][index]);
        assert_eq!(rival["version"].is_string(), rival["server"] == "ganesha");
        if row["row"].as_str().unwrap().ends_with("-delegated") {
            assert_eq!(own["delegations"], own["opens"], "{row}");
        }
    }
}

#[test]
fn bad_arguments_are_explained() {
    for (words, complaint) in [
        ("run absent", "no such workload"),
        ("baselines large-read", "large-read has no baseline"),
        ("scale absent", "possible values: opens"),
        ("scale --minor 0", "needs sessions"),
        ("metadata absent", "possible values: open-close"),
        ("metadata --minor 0", "needs sessions"),
        ("scale --connections 2", "does not apply"),
        ("metadata --server 127.0.0.1:1", "--local-path"),
        ("run --seconds 0", "from 0.01 to 30"),
        ("run --server nowhere", "not a usable ADDR:PORT"),
    ] {
        let output = bench(words);
        assert!(!output.status.success());
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(complaint),
            "{output:?}"
        );
    }
}
