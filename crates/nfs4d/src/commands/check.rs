//! `nfs4d check`.

use nfs4_export::policy::{ExportsFile, KnownHosts};

use crate::arguments::Check;
use crate::output;

pub fn run(arguments: &Check) -> anyhow::Result<()> {
    let file = ExportsFile::read(&arguments.exports, &mut KnownHosts::default())?;
    for warning in &file.warnings {
        eprintln!("nfs4d: warning: {warning}");
    }
    for export in file.exports.iter().filter(|export| !export.path.is_dir()) {
        let path = &export.path;
        eprintln!("nfs4d: warning: {path:?} is not a directory here, and would not be served");
    }
    output::print(file.to_string())
}
