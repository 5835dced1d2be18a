//! The `nfs4d` program: arguments, signals and output.

mod arguments;
mod banner;
mod serve;
mod state_dir;
mod table;

use std::process::ExitCode;

use arguments::{Arguments, Command};

fn main() -> ExitCode {
    let outcome = match Arguments::from_command_line().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Check(arguments) => table::check(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nfs4d: {error:#}");
            ExitCode::FAILURE
        }
    }
}
