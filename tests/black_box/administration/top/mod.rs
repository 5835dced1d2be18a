//! `nfs4d top`: what it counts for whom, and its view on a terminal.

mod counting;
mod terminal;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Instant;

use nfs4_tests::{Process, Server, TIMEOUT, nfs4d};
use serde_json::Value;

const FIGURES: [&str; 4] = ["count", "errors", "bytes_read", "bytes_written"];

/// A running `top --json`.
struct Top {
    samples: mpsc::Receiver<Value>,
    process: Process,
}

impl Top {
    /// Returns once the server is counting.
    fn start(server: &Server, arguments: &[&str]) -> Self {
        let mut command = nfs4d();
        command.args(["top", "--json", "--state-dir"]);
        command.arg(&server.setup.state_dir).args(arguments);
        if !arguments.contains(&"--interval") {
            command.args(["--interval", "0.05"]);
        }
        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let (sender, samples) = mpsc::channel();
        std::thread::spawn(move || {
            let mut samples = lines.map_while(|line| serde_json::from_str(&line.ok()?).ok());
            samples.try_for_each(|sample| sender.send(sample))
        });
        let top = Self { samples, process };
        top.next();
        top
    }

    fn next(&self) -> Value {
        self.samples.recv_timeout(TIMEOUT).expect("a sample")
    }

    fn next_row(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let started = Instant::now();
        loop {
            if let Some(row) = rows(&self.next()).iter().find(|row| is_wanted(row)) {
                return row.clone();
            }
            assert!(started.elapsed() < TIMEOUT, "no such row came");
        }
    }

    /// Reads samples until their [`FIGURES`] add up to `expected`, for each value of `field`. What
    /// has no row is under `rest`.
    #[track_caller]
    fn assert_sums(&self, field: &str, expected: &[(&str, [u64; 4])]) {
        let expected =
            BTreeMap::from_iter(expected.iter().map(|(key, sums)| (key.to_string(), *sums)));
        let (mut sums, started) = (BTreeMap::<_, [u64; 4]>::new(), Instant::now());
        // Two more samples must add nothing.
        let mut matches = 0;
        while matches < 3 && started.elapsed() < TIMEOUT {
            let sample = self.next();
            let key = |row: &Value| {
                row[field]
                    .as_str()
                    .map_or(row[field].to_string(), String::from)
            };
            let rows = rows(&sample).iter().map(|row| (key(row), row));
            for (key, row) in rows.chain([("rest".into(), &sample["rest"])]) {
                for (index, figure) in FIGURES.iter().enumerate() {
                    if let Some(amount @ 1..) = row[figure].as_u64() {
                        sums.entry(key.clone()).or_default()[index] += amount;
                    }
                }
            }
            matches += usize::from(sums == expected);
        }
        assert_eq!(sums, expected);
    }
}

fn rows(sample: &Value) -> &[Value] {
    sample["activity"].as_array().unwrap()
}

/// A path in the export, as the server shows it.
fn shown(server: &Server, name: &str) -> String {
    let export = server.setup.export.canonicalize().unwrap();
    format!("{}/{name}", export.display())
        .trim_end_matches('/')
        .into()
}
