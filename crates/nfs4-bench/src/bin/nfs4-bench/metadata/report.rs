//! The figures as text and as JSON.

use serde_json::{Value, json};

use super::figures::{Comparison, Figures, Grants};
use crate::output::Column::{self, Left, Right};
use crate::output::{line, number};
use crate::statistics::spread;

pub const COLUMNS: [Column; 15] = [
    Left("row", 18),
    Left("server", 15),
    Right("median", 8),
    Left("", 10),
    Right("spread", 6),
    Right("pass s", 6),
    Right("p50 ms", 7),
    Right("p99 ms", 7),
    Right("CPU µs", 7),
    Right("user", 6),
    Right("system", 6),
    Right("switches", 8),
    Right("client µs", 9),
    Right("delegated", 9),
    Right("ratio", 6),
];

pub fn text(comparison: &Comparison) -> String {
    let row = comparison.row;
    let mut ratio = comparison.ratio().map(|ratio| format!("{ratio:.2}"));
    let describe = |it: &Figures| {
        let cells = [
            row.to_string(),
            it.label(),
            format!("{:.0}", it.rate),
            row.unit().into(),
            format!("{:.0}%", spread(&it.rates) * 100.0),
            number(it.pass_seconds, 3),
            number(it.p50_us.map(|us| us / 1e3), 3),
            number(it.p99_us.map(|us| us / 1e3), 3),
            number(it.cpu_us, 2),
            number(it.user_us, 2),
            number(it.system_us, 2),
            number(it.switches, 3),
            number(it.client_cpu_us, 2),
            it.grants.map_or("-".into(), share),
            ratio.take().unwrap_or_default(),
        ];
        line(COLUMNS, cells)
    };
    let mut lines: Vec<_> = comparison.figures.iter().map(describe).collect();
    for it in &comparison.figures {
        if row.asks_for_delegations() && it.grants.is_some_and(|it| it.delegations == 0) {
            let server = it.label();
            lines.push(format!(
                "  {server} granted no delegation: it was sent OPEN and CLOSE"
            ));
        }
    }
    lines.join("\n")
}

fn share(grants: Grants) -> String {
    format!("{}%", grants.delegations * 100 / grants.opens)
}

pub fn json(comparison: &Comparison) -> Value {
    let describe = |it: &Figures| {
        json!({
            "server": it.target.to_string(),
            "version": it.version,
            "median": it.rate,
            "rounds": it.rates,
            "spread": spread(&it.rates),
            "pass_seconds": it.pass_seconds,
            "p50_us": it.p50_us,
            "p99_us": it.p99_us,
            "cpu_us_per_request": it.cpu_us,
            "user_us_per_request": it.user_us,
            "system_us_per_request": it.system_us,
            "switches_per_request": it.switches,
            "client_cpu_us_per_request": it.client_cpu_us,
            "opens": it.grants.map(|it| it.opens),
            "delegations": it.grants.map(|it| it.delegations),
        })
    };
    let row = comparison.row;
    json!({
        "row": row.to_string(),
        "unit": row.unit(),
        "requests_per_operation": row.requests_per_operation(),
        "servers": comparison.figures.iter().map(describe).collect::<Vec<_>>(),
        "ratio": comparison.ratio(),
    })
}
