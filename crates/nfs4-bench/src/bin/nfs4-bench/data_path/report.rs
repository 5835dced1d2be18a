//! The results, as text and as JSON.

use anyhow::Result;
use nfs4_bench::data_path::{Workload, meter::Round};
use nfs4_bench::servers::ganesha;
use serde_json::{Value, json};

use super::Target;
use crate::output::Column::{self, Left, Right};
use crate::output::{label, line, number};
use crate::statistics::{median, spread};

pub const COLUMNS: [Column; 8] = [
    Left("workload", 16),
    Left("server", 15),
    Right("median", 8),
    Left("", 10),
    Right("spread", 6),
    Right("p99 ms", 8),
    Right("CPU µs", 8),
    Right("ratio", 7),
];

/// One server's figures. All but `rates` are medians over its rounds.
pub struct Figures {
    server: String,
    /// Of a peer.
    version: Option<String>,
    rates: Vec<f64>,
    rate: f64,
    p99_us: f64,
    cpu_us: Option<f64>,
}

pub struct Report {
    pub workload: &'static Workload,
    pub servers: Vec<Figures>,
}

impl Figures {
    pub fn new(workload: &Workload, target: &Target, rounds: &[Round]) -> Result<Self> {
        let (_, per_request) = workload.unit;
        let rate =
            |it: &Round| it.latencies.count() as f64 * per_request / it.elapsed.as_secs_f64();
        let cpu = |it: &Round| Some(it.server_cpu?.as_secs_f64() * 1e6 / it.requests as f64);
        let version = matches!(target, Target::Ganesha).then(ganesha::version);
        Ok(Self {
            server: target.to_string(),
            version: version.transpose()?,
            rates: rounds.iter().map(rate).collect(),
            rate: median(rounds.iter().map(rate)),
            p99_us: median(rounds.iter().map(|it| it.latencies.percentile_us(99.0))),
            cpu_us: Option::<Vec<_>>::from_iter(rounds.iter().map(cpu)).map(median),
        })
    }
}

impl Report {
    /// The first server's rate over the second's.
    fn ratio(&self) -> Option<f64> {
        Some(self.servers[0].rate / self.servers.get(1)?.rate)
    }

    pub fn text(&self) -> String {
        let mut ratio = self.ratio().map(|ratio| format!("{ratio:.2}"));
        let row = |it: &Figures| {
            let cells = [
                self.workload.name.into(),
                label(&it.server, it.version.as_deref()),
                format!("{:.0}", it.rate),
                self.workload.unit.0.into(),
                format!("{:.0}%", spread(&it.rates) * 100.0),
                format!("{:.2}", it.p99_us / 1e3),
                number(it.cpu_us, 1),
                ratio.take().unwrap_or_default(),
            ];
            line(COLUMNS, cells)
        };
        self.servers.iter().map(row).collect::<Vec<_>>().join("\n")
    }

    pub fn json(&self) -> Value {
        let server = |it: &Figures| {
            json!({
                "server": it.server,
                "version": it.version,
                "median": it.rate,
                "rounds": it.rates,
                "spread": spread(&it.rates),
                "p99_us": it.p99_us,
                "cpu_us_per_request": it.cpu_us,
            })
        };
        json!({
            "workload": self.workload.name,
            "unit": self.workload.unit.0,
            "servers": self.servers.iter().map(server).collect::<Vec<_>>(),
            "ratio": self.ratio(),
        })
    }
}
