//! Reducing rounds to figures.

use std::time::Duration;

use nfs4_bench::metadata::{Round, Row, Setup, Target};

use crate::statistics::median;

pub struct Comparison {
    pub row: Row,
    /// nfs4d's figures come first, and its rival's second.
    pub figures: Vec<Figures>,
}

/// Medians over the rounds. CPU times and switches are per request.
pub struct Figures {
    pub target: Target,
    pub rates: Vec<f64>,
    pub rate: f64,
    pub pass_seconds: Option<f64>,
    pub cpu_us: f64,
    pub user_us: f64,
    pub system_us: f64,
    // Local calls have none of these.
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub switches: Option<f64>,
    pub client_cpu_us: Option<f64>,
}

impl Comparison {
    /// nfs4d's rate over its rival's.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.figures[0].rate / self.figures.get(1)?.rate)
    }
}

impl Figures {
    pub fn new(row: Row, target: Target, rounds: &[Round], setup: &Setup) -> Self {
        let is_server = target != Target::LocalCalls;
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        let requests = |it: &Round| (it.operations * row.requests_per_operation()) as f64;
        let per_request = |total: &dyn Fn(&Round) -> f64| {
            median(rounds.iter().map(|it| total(it) / requests(it)))
        };
        let percentile =
            |percent| median(rounds.iter().map(|it| it.latencies.percentile_us(percent)));
        let cpu = |it: &Round| if is_server { it.server_cpu } else { it.own_cpu };
        let rate = |it: &Round| it.operations as f64 / it.elapsed.as_secs_f64();
        let rates: Vec<_> = rounds.iter().map(rate).collect();
        let rate = median(rates.iter().copied());
        Self {
            target,
            rates,
            rate,
            pass_seconds: row.pass(setup).map(|operations| operations as f64 / rate),
            cpu_us: per_request(&|it| micros(cpu(it).total())),
            user_us: per_request(&|it| micros(cpu(it).user)),
            system_us: per_request(&|it| micros(cpu(it).system)),
            p50_us: is_server.then(|| percentile(50.0)),
            p99_us: is_server.then(|| percentile(99.0)),
            switches: is_server.then(|| per_request(&|it| it.server_switches as f64)),
            client_cpu_us: is_server.then(|| per_request(&|it| micros(it.own_cpu.total()))),
        }
    }
}
