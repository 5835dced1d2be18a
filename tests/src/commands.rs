//! Running `nfs4d` commands against a server, and reading their output.

use std::process::Command;

use serde_json::Value;

use crate::{Server, nfs4d, run_to_exit};

/// Gives the exit code, the output and the errors.
pub fn output_of(command: &mut Command) -> (i32, String, String) {
    let output = run_to_exit(command);
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let code = output.status.code().unwrap();
    (code, text(output.stdout), text(output.stderr))
}

pub fn ask(server: &Server, arguments: &[&str]) -> (i32, String, String) {
    let state_dir = &server.setup.state_dir;
    output_of(nfs4d().args(arguments).arg("--state-dir").arg(state_dir))
}

#[track_caller]
pub fn listing(server: &Server, command: &str) -> Value {
    let (code, output, errors) = ask(server, &[command, "--json"]);
    assert_eq!(code, 0, "{errors}");
    serde_json::from_str(&output).unwrap()
}
