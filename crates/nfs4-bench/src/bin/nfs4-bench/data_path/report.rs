//! The results, as text and as JSON.

use nfs4_bench::data_path::meter::Round;
use serde_json::{Value, json};

use super::Comparison;
use crate::output::Column::{self, Left, Right};
use crate::output::{heading, line};
use crate::statistics::{median, spread};

const COLUMNS: [Column; 8] = [
    Left("workload", 16),
    Left("server", 15),
    Right("median", 8),
    Left("", 10),
    Right("spread", 6),
    Right("p99 ms", 8),
    Right("CPU µs", 8),
    Right("ratio", 7),
];

/// One server's figures. All but the rates are medians over its rounds.
struct Figures {
    server: String,
    rates: Vec<f64>,
    p99_us: f64,
    cpu_us: Option<f64>,
}

pub struct Report {
    workload: &'static str,
    unit: &'static str,
    servers: Vec<Figures>,
}

impl Figures {
    fn new(server: String, rounds: &[Round], per_request: f64) -> Self {
        let rate =
            |it: &Round| it.latencies.count() as f64 * per_request / it.elapsed.as_secs_f64();
        let p99 = |it: &Round| it.latencies.percentile(99.0).as_secs_f64() * 1e6;
        let cpu = |it: &Round| Some(it.server_cpu?.as_secs_f64() * 1e6 / it.requests as f64);
        Self {
            server,
            rates: rounds.iter().map(rate).collect(),
            p99_us: median(rounds.iter().map(p99)),
            cpu_us: rounds
                .iter()
                .map(cpu)
                .collect::<Option<Vec<_>>>()
                .map(median),
        }
    }

    fn rate(&self) -> f64 {
        median(self.rates.iter().copied())
    }

    fn spread(&self) -> f64 {
        spread(&self.rates)
    }
}

impl Report {
    pub fn new(comparison: &Comparison, rounds: &[Vec<Round>]) -> Self {
        let (unit, per_request) = comparison.workload.unit;
        let servers = comparison.targets.iter().zip(rounds);
        Self {
            workload: comparison.workload.name,
            unit,
            servers: servers
                .map(|(target, rounds)| Figures::new(target.to_string(), rounds, per_request))
                .collect(),
        }
    }

    /// The first server's rate over the second's.
    fn ratio(&self) -> Option<f64> {
        Some(self.servers[0].rate() / self.servers.get(1)?.rate())
    }

    pub fn heading() -> String {
        heading(COLUMNS)
    }

    pub fn text(&self) -> String {
        let mut ratio = self.ratio();
        let row = |it: &Figures| {
            line(
                COLUMNS,
                [
                    self.workload.into(),
                    it.server.clone(),
                    format!("{:.0}", it.rate()),
                    self.unit.into(),
                    format!("{:.0}%", it.spread() * 100.0),
                    format!("{:.2}", it.p99_us / 1e3),
                    it.cpu_us.map_or("-".into(), |cpu| format!("{cpu:.1}")),
                    ratio
                        .take()
                        .map_or(String::new(), |ratio| format!("{ratio:.2}")),
                ],
            )
        };
        self.servers.iter().map(row).collect::<Vec<_>>().join("\n")
    }

    pub fn json(&self) -> Value {
        let server = |it: &Figures| {
            json!({
                "server": it.server,
                "median": it.rate(),
                "rounds": it.rates,
                "spread": it.spread(),
                "p99_us": it.p99_us,
                "cpu_us_per_request": it.cpu_us,
            })
        };
        json!({
            "workload": self.workload,
            "unit": self.unit,
            "servers": self.servers.iter().map(server).collect::<Vec<_>>(),
            "ratio": self.ratio(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_and_the_spread_ignore_the_order_of_the_rounds() {
        let figures = |rates: &[f64]| Figures {
            server: String::new(),
            rates: rates.into(),
            p99_us: 0.0,
            cpu_us: None,
        };
        let (odd, even) = (figures(&[9.0, 1.0, 4.0]), figures(&[6.0, 1.0, 11.0, 4.0]));
        assert_eq!((odd.rate(), odd.spread()), (4.0, 2.0));
        assert_eq!((even.rate(), even.spread()), (5.0, 2.0));
    }
}
