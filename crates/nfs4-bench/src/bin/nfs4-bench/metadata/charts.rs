//! Which charts are drawn.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nfs4_bench::metadata::Target;

use super::bars::{Bar, Group, Scale, svg};
use super::figures::{Comparison, Figures};

const BLUE: &str = "#2f81f7";
const ORANGE: &str = "#db6d28";
const PURPLE: &str = "#a371f7";
const GREY: &str = "#8c959f";

pub fn draw(comparisons: &[Comparison], directory: &Path) -> Result<()> {
    let chart = |name: &str, title, scale, bars: &dyn Fn(&Comparison) -> Vec<Bar>| {
        let group = |it: &Comparison| Group {
            name: it.row.to_string(),
            bars: bars(it),
        };
        let groups: Vec<_> = comparisons.iter().map(group).collect();
        let path = directory.join(name);
        fs::write(&path, svg(title, scale, &groups))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    chart(
        "metadata-ratios.svg",
        "The rate of nfs4d over its rival's (longer is better)",
        Scale::Shared,
        &ratio,
    )?;
    chart(
        "metadata-cpu.svg",
        "Server CPU time per request (shorter is better; each row has its own scale)",
        Scale::PerGroup,
        &|it| by_target(it, "µs", |figures| figures.cpu_us),
    )?;
    chart(
        "metadata-p99.svg",
        "99th percentile of latency (shorter is better; each row has its own scale)",
        Scale::PerGroup,
        &|it| by_target(it, "ms", |figures| Some(figures.p99_us? / 1e3)),
    )
}

fn ratio(comparison: &Comparison) -> Vec<Bar> {
    Vec::from_iter(comparison.ratio().map(|ratio| Bar {
        value: ratio,
        label: format!("{ratio:.2}× {}", comparison.figures[1].label()),
        colour: BLUE,
    }))
}

fn by_target(comparison: &Comparison, unit: &str, get: fn(&Figures) -> Option<f64>) -> Vec<Bar> {
    let bar = |figures: &Figures| {
        let value = get(figures)?;
        let decimals = if value < 10.0 { 2 } else { 1 };
        Some(Bar {
            value,
            label: format!("{value:.decimals$} {unit} {}", figures.label()),
            colour: match figures.target {
                Target::Nfs4d | Target::Given(_) => BLUE,
                Target::Ganesha => ORANGE,
                Target::GlobalMutex | Target::Connections(_) => PURPLE,
                Target::LocalCalls => GREY,
            },
        })
    };
    comparison.figures.iter().filter_map(bar).collect()
}
