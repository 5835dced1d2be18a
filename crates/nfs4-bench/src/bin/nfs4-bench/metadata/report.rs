//! The figures as text and as JSON.

use serde_json::{Value, json};

use super::figures::{Comparison, Figures};
use crate::data_path::report::spread;

/// Each has its heading, its width, and whether it is flush left.
const COLUMNS: [(&str, usize, bool); 15] = [
    ("row", 14, true),
    ("server", 12, true),
    ("median", 8, false),
    ("", 10, true),
    ("spread", 6, false),
    ("pass s", 6, false),
    ("p50 ms", 7, false),
    ("p99 ms", 7, false),
    ("CPU µs", 7, false),
    ("user", 6, false),
    ("system", 6, false),
    ("switches", 8, false),
    ("client µs", 9, false),
    ("ratio", 6, false),
    ("target", 6, false),
];

pub fn heading() -> String {
    line(COLUMNS.map(|(heading, ..)| heading.into()))
}

pub fn text(comparison: &Comparison) -> String {
    let row = comparison.row;
    let number = |value: Option<f64>, decimals: usize| {
        value.map_or("-".into(), |it| format!("{it:.decimals$}"))
    };
    let mut ratio = comparison.ratio();
    let describe = |it: &Figures| {
        let ratio = ratio.take();
        line([
            row.to_string(),
            it.target.to_string(),
            format!("{:.0}", it.rate),
            row.unit().into(),
            format!("{:.0}%", spread(&it.rates) * 100.0),
            number(it.pass_seconds, 3),
            number(it.p50_us.map(|us| us / 1e3), 3),
            number(it.p99_us.map(|us| us / 1e3), 3),
            format!("{:.2}", it.cpu_us),
            format!("{:.2}", it.user_us),
            format!("{:.2}", it.system_us),
            number(it.switches, 3),
            number(it.client_cpu_us, 2),
            ratio.map_or(String::new(), |ratio| format!("{ratio:.2}")),
            ratio.map_or(String::new(), |_| row.target().to_string()),
        ])
    };
    let lines: Vec<_> = comparison.figures.iter().map(describe).collect();
    lines.join("\n")
}

pub fn json(comparison: &Comparison) -> Value {
    let describe = |it: &Figures| {
        json!({
            "server": it.target.to_string(),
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
        })
    };
    let row = comparison.row;
    json!({
        "row": row.to_string(),
        "unit": row.unit(),
        "requests_per_operation": row.requests_per_operation(),
        "servers": comparison.figures.iter().map(describe).collect::<Vec<_>>(),
        "ratio": comparison.ratio(),
        "target": row.target(),
    })
}

fn line(cells: [String; COLUMNS.len()]) -> String {
    let pad = |(cell, (_, width, is_left)): (&String, (&str, usize, bool))| {
        if is_left {
            format!("{cell:<width$} ")
        } else {
            format!("{cell:>width$} ")
        }
    };
    let line: String = cells.iter().zip(COLUMNS).map(pad).collect();
    line.trim_end().into()
}
