//! Standard output, whose reader may leave early, as `head` does.

pub mod columns;

use std::fmt;
use std::io::{self, ErrorKind, Write};

use nfs4_server::WithoutControls;
use serde::Serialize;

/// The error for a closed standard output. The program then exits with success.
#[derive(Debug)]
pub struct StdoutClosed;

impl fmt::Display for StdoutClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    let written = stdout.write_all(text.as_ref());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            Err(anyhow::Error::msg(StdoutClosed))
        }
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
