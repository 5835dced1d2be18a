//! `nfs4d top`.

use std::io::{self, IsTerminal};

use nfs4_server::admin::activity::{Activity, Sample};

use crate::arguments::Top;
use crate::control::{Request, client};
use crate::output;
use crate::output::columns::{self, or_dash};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The total, the headings and the cursor.
const OTHER_LINES: usize = 3;

pub fn run(arguments: &Top) -> anyhow::Result<()> {
    let request = Request::Sample(arguments.interval);
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let sample: Sample = client::ask(&arguments.listing.server, &request)?;
        if arguments.listing.json {
            output::print_json(&sample)?;
        } else if io::stdout().is_terminal() {
            let height = terminal_size::terminal_size().map_or(24, |(_, height)| height.0);
            let rows = usize::from(height).saturating_sub(OTHER_LINES);
            output::print(format!("{CLEAR_SCREEN}{}", render(sample, rows)))?;
        } else {
            output::print(render(sample, usize::MAX) + "\n")?;
        }
    }
    Ok(())
}

fn render(Sample { seconds, activity }: Sample, max_rows: usize) -> String {
    let rate = |count: u64| format!("{:.1}", count as f64 / seconds);
    let operations = rate(activity.iter().map(|it| it.count).sum());
    let errors = rate(activity.iter().map(|it| it.errors).sum());
    let headings = [
        "CLIENT",
        "ADDRESS",
        "OPERATION",
        "OPS/S",
        "ERRORS/S",
        "MEAN",
    ];
    let row = |it: Activity| {
        [
            or_dash(it.client),
            it.address.to_string(),
            it.operation,
            rate(it.count),
            rate(it.errors),
            format!("{:.3} ms", it.mean_seconds * 1e3),
        ]
    };
    let table = columns::render(headings, activity.into_iter().take(max_rows).map(row));
    format!("{operations} operations and {errors} errors a second\n{table}")
}
