//! Standard output, whose reader may leave early, as `head` does.

pub mod columns;

use std::io::{self, ErrorKind, Write};

use nfs4_server::WithoutControls;
use serde::Serialize;

/// The error for a closed standard output. The program then exits with success.
#[derive(Debug, derive_more::Display)]
#[display("standard output was closed")]
pub struct StdoutClosed;

pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    let written = stdout.write_all(text.as_ref());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => anyhow::bail!(StdoutClosed),
        outcome => Ok(outcome?),
    }
}

/// Prints `value` on one line.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string(value)? + "\n")
}

pub fn error_line(error: &anyhow::Error) -> String {
    format!("nfs4d: {}\n", WithoutControls(&format!("{error:#}")))
}
