//! `nfs4d log-level`.

use crate::arguments::{ChangeLogLevel, LogLevel};
use crate::control::{Request, client};
use crate::output;
use crate::process::log_level;

pub fn run(arguments: &ChangeLogLevel) -> anyhow::Result<()> {
    let level: LogLevel = client::ask(&arguments.server, &Request::LogLevel(arguments.level))?;
    output::print(format!("{}\n", log_level::name(level)))
}
