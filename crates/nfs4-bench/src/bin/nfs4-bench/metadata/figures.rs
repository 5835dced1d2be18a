//! Reducing rounds to figures.

use std::time::Duration;

use anyhow::Result;
use nfs4_bench::metadata::{Round, Row, Setup, Target};
use nfs4_bench::servers::ganesha;
use nfs4_bench::usage::CpuTime;

use crate::output::label;
use crate::statistics::median;

pub struct Comparison {
    pub row: Row,
    /// nfs4d's figures come first, and its rival's second.
    pub figures: Vec<Figures>,
}

/// Medians over the rounds. CPU times and switches are per request.
pub struct Figures {
    pub target: Target,
    /// Of a peer.
    pub version: Option<String>,
    pub rates: Vec<f64>,
    pub rate: f64,
    pub pass_seconds: Option<f64>,
    /// For a given server, all of the machine's time but the client's.
    pub cpu_us: Option<f64>,
    pub user_us: Option<f64>,
    pub system_us: Option<f64>,
    // Local calls have none of these.
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub switches: Option<f64>,
    pub client_cpu_us: Option<f64>,
    pub grants: Option<Grants>,
}

/// Totals over the rounds.
#[derive(Clone, Copy)]
pub struct Grants {
    pub opens: u64,
    pub delegations: u64,
}

impl Comparison {
    /// nfs4d's rate over its rival's.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.figures[0].rate / self.figures.get(1)?.rate)
    }
}

impl Figures {
    pub fn new(row: Row, target: &Target, rounds: &[Round], setup: &Setup) -> Result<Self> {
        let is_server = *target != Target::LocalCalls;
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        let requests = |it: &Round| (it.operations * row.requests_per_operation()) as f64;
        let per_request = |total: &dyn Fn(&Round) -> Option<f64>| {
            let each = rounds.iter().map(|it| Some(total(it)? / requests(it)));
            Option::<Vec<_>>::from_iter(each).map(median)
        };
        let percentile =
            |percent| median(rounds.iter().map(|it| it.latencies.percentile_us(percent)));
        let cpu = |it: &Round| it.server_cpu.or((!is_server).then_some(it.own_cpu));
        let rest_of_machine = |it: &Round| Some(it.machine_cpu?.saturating_sub(it.own_cpu.total()));
        let total_cpu = |it: &Round| cpu(it).map(CpuTime::total).or(rest_of_machine(it));
        let rate = |it: &Round| it.operations as f64 / it.elapsed.as_secs_f64();
        let rates: Vec<_> = rounds.iter().map(rate).collect();
        let rate = median(rates.iter().copied());
        let version = (*target == Target::Ganesha).then(ganesha::version);
        Ok(Self {
            target: target.clone(),
            version: version.transpose()?,
            rates,
            rate,
            pass_seconds: row.pass(setup).map(|operations| operations as f64 / rate),
            cpu_us: per_request(&|it| total_cpu(it).map(micros)),
            user_us: per_request(&|it| Some(micros(cpu(it)?.user))),
            system_us: per_request(&|it| Some(micros(cpu(it)?.system))),
            p50_us: is_server.then(|| percentile(50.0)),
            p99_us: is_server.then(|| percentile(99.0)),
            switches: per_request(&|it| Some(it.server_switches? as f64)),
            client_cpu_us: per_request(&|it| is_server.then(|| micros(it.own_cpu.total()))),
            grants: (is_server && row.opens()).then(|| Grants {
                opens: rounds.iter().map(|it| it.operations).sum(),
                delegations: rounds.iter().map(|it| it.delegations).sum(),
            }),
        })
    }

    pub fn label(&self) -> String {
        label(&self.target.to_string(), self.version.as_deref())
    }
}
