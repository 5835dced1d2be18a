//! The flags of `nfs4d limit`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use nfs4_export::policy::{Rate, RateError, Unit};
use nfs4_server::admin::rate_limits::NewRate;

use super::Listing;

#[derive(Args)]
#[command(group = ArgGroup::new("limited").requires("change"))]
#[command(group = ArgGroup::new("change").multiple(true).requires("limited"))]
pub struct Limit {
    /// A uid as clients send it, or a user's name on this machine
    #[arg(long, group = "limited")]
    pub user: Option<String>,

    /// An address, or a client's ID or host name as `nfs4d clients` shows it
    #[arg(long, group = "limited")]
    pub client: Option<String>,

    /// An exported directory
    #[arg(long, value_name = "PATH", group = "limited")]
    pub export: Option<PathBuf>,

    /// Bytes read and written a second, such as 10M, or `none`
    #[arg(long, value_name = "RATE", group = "change", allow_hyphen_values = true, value_parser = |it: &str| rate(Unit::Bytes, it))]
    pub bytes: Option<NewRate>,

    /// Operations a second, or `none`
    #[arg(long, alias = "ops", value_name = "RATE", group = "change", allow_hyphen_values = true, value_parser = |it: &str| rate(Unit::Operations, it))]
    pub operations: Option<NewRate>,

    /// End both limits
    #[arg(long, group = "change", conflicts_with_all = ["bytes", "operations"])]
    pub remove: bool,

    #[command(flatten)]
    pub listing: Listing,
}

fn rate(unit: Unit, text: &str) -> Result<NewRate, RateError> {
    Ok(Rate::parse(unit, text)?.map_or(NewRate::None, |it| NewRate::PerSecond(it.per_second())))
}
