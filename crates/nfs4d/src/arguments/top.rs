//! The arguments of `nfs4d top`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use nfs4_server::admin::activity::{Grouping, Order};

use super::Listing;
use super::values::seconds;

const GROUPINGS: &[(&str, Grouping)] = &[
    ("user", Grouping::User),
    ("file", Grouping::File),
    ("export", Grouping::Export),
    ("client", Grouping::Client),
];

const ORDERS: &[(&str, Order)] = &[
    ("load", Order::Load),
    ("operations", Order::Operations),
    ("errors", Order::Errors),
    ("read", Order::Read),
    ("written", Order::Written),
    ("latency", Order::Latency),
    ("throttled", Order::Throttled),
];

#[derive(Args)]
pub struct Top {
    /// Only the operations on this file, or on this directory and the files beneath it
    pub path: Option<PathBuf>,

    #[command(flatten)]
    pub listing: Listing,

    /// What each row stands for [default: one client's operations of one kind]
    #[arg(long, value_name = "WHAT", value_parser = one_of(GROUPINGS))]
    pub by: Option<Grouping>,

    /// The figure to sort by; the load is the operations, plus one for each 16 KiB
    #[arg(long, value_name = "FIGURE", default_value = "load", value_parser = one_of(ORDERS), requires = "by")]
    pub sort: Order,

    /// Show at most this many rows, and the sum of the rest [default: 100 with --by]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rows: Option<u32>,

    /// How long each sample lasts
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub interval: Duration,

    /// Stop after this many samples
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
}

fn one_of<T: Copy + Send + Sync>(
    values: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|(name, _)| name)).try_map(|given| {
        let found = values.iter().find(|(name, _)| *name == given);
        found.map(|(_, value)| *value).ok_or("it is not known")
    })
}
