//! Internal to nfs4d: what the fuzz targets that touch files share.

use std::path::PathBuf;
use std::{env, fs, process};

/// A new directory that holds `export` and `state`. A fuzzer never unwinds, so it is left behind.
pub fn home() -> PathBuf {
    let home = env::temp_dir().join(format!("nfs4d-fuzz-{}", process::id()));
    fs::create_dir(&home).unwrap();
    for name in ["export", "state"] {
        fs::create_dir(home.join(name)).unwrap();
    }
    home
}
