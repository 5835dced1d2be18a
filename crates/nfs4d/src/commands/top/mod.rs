//! `nfs4d top`: lines for a pipe, or a full-screen view for a terminal.
//!
//! `watch.rs` takes the samples, and `table.rs` puts them into words. `full_screen.rs` runs the
//! `view` on a `terminal`.

mod full_screen;
mod table;
mod terminal;
mod user_names;
mod view;
mod watch;

use std::thread;

use nfs4_server::admin::TypedPath;
use nfs4_server::admin::activity::{Grouping, Query, Selection};

use crate::arguments::Top;
use crate::output;
use table::Table;
use watch::Watch;

const DEFAULT_ROWS: usize = 100;

pub fn run(arguments: &Top) -> anyhow::Result<()> {
    let query = Query {
        by: arguments.by.unwrap_or(Grouping::Operation),
        path: arguments.path.as_deref().map(TypedPath::new).transpose()?,
    };
    let server = arguments.listing.server.clone();
    let watch = Watch::start(server, query, arguments.interval)?;
    if !arguments.listing.json && terminal::can_be_drawn_on() {
        full_screen::run(arguments, watch)
    } else {
        print_samples(arguments, watch)
    }
}

fn print_samples(arguments: &Top, mut watch: Watch) -> anyhow::Result<()> {
    let default_rows = arguments.by.map_or(usize::MAX, |_| DEFAULT_ROWS);
    let selection = Selection {
        order: arguments.sort,
        rows: arguments.rows.map_or(default_rows, |rows| rows as usize),
    };
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let sample = loop {
            thread::sleep(watch.time_to_next_step());
            if let Some(sample) = watch.step(selection)? {
                break sample;
            }
        };
        if arguments.listing.json {
            output::print_json(&sample)?;
        } else {
            output::print(Table::new(watch.grouping(), &sample, None).to_text() + "\n")?;
        }
    }
    Ok(())
}
