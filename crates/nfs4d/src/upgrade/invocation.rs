//! How the server was first started. Each upgrade starts the next program in the same way.

use std::env;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::arguments::Serve;
use crate::config::passed_sockets;
use crate::process::program;

#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    program: OsString,
    /// Only if the arguments need it, so that it may otherwise be removed.
    directory: Option<OsString>,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
}

impl Invocation {
    /// Call it before the working directory changes.
    pub fn of_this_process(arguments: &Serve) -> anyhow::Result<Self> {
        let directory = arguments.has_relative_paths().then(env::current_dir);
        let directory = directory.transpose();
        let directory = directory.context("cannot find the working directory")?;
        // These name descriptors that the next program gets in another way.
        let is_kept = |name: &OsString| passed_sockets::VARIABLES.iter().all(|it| name != it);
        let program = program::installed_path().context("cannot find the program's path")?;
        Ok(Self {
            program: program.into(),
            directory: directory.map(OsString::from),
            arguments: env::args_os().collect(),
            environment: env::vars_os().filter(|(name, _)| is_kept(name)).collect(),
        })
    }

    pub fn program(&self) -> &Path {
        Path::new(&self.program)
    }

    /// Makes the arguments and the process's name mean what they did at the first start.
    pub fn resume(&self) -> anyhow::Result<()> {
        // A program that is executed through a descriptor is named after its number.
        let name = self.program().file_name().unwrap_or_default();
        let _ = rustix::thread::set_name(&CString::new(name.as_bytes())?);
        match self.directory()? {
            Some(directory) => Ok(env::set_current_dir(directory)?),
            None => Ok(()),
        }
    }

    /// A child that runs `file`, with `flag` before the arguments.
    pub fn child(&self, file: &Path, flag: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(file);
        command.arg0(self.program()).arg(flag);
        command.args(self.arguments.iter().skip(1));
        command.env_clear().envs(self.environment.iter().cloned());
        // Only the main process may notify systemd.
        command.env_remove("NOTIFY_SOCKET");
        command.current_dir(self.directory()?.unwrap_or(Path::new("/")));
        Ok(command)
    }

    /// Returns only if it fails. Unlike `Command::exec` it leaves the environment alone, which other
    /// threads may be reading.
    pub fn execute(&self, file: &Path, (name, value): (&str, &str)) -> io::Error {
        let execute = || {
            let others = self.environment.iter().filter(|(other, _)| other != name);
            let others = others.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
            let environment = others
                .chain([(name.as_bytes(), value.as_bytes())])
                .map(|(name, value)| CString::new([name, b"=", value].concat()));
            let environment = environment.collect::<Result<Vec<_>, _>>()?;
            let arguments = self.arguments.iter().map(|it| CString::new(it.as_bytes()));
            let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
            let file = CString::new(file.as_os_str().as_bytes())?;
            io::Result::Ok(nix::unistd::execve(&file, &arguments, &environment)?)
        };
        let Err(error) = execute();
        error
    }

    fn directory(&self) -> anyhow::Result<Option<&Path>> {
        let Some(directory) = self.directory.as_ref().map(Path::new) else {
            return Ok(None);
        };
        let shown = directory.display();
        directory.join(".").metadata().with_context(|| {
            format!("cannot enter {shown}, to which the server's arguments are relative")
        })?;
        Ok(Some(directory))
    }
}
