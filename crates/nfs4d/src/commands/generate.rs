//! `nfs4d generate`: the manual page and shell completions.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::arguments::{Arguments, Generated};
use crate::output;

pub fn run(what: Generated) -> anyhow::Result<()> {
    let (mut command, mut text) = (Arguments::command(), Vec::new());
    let shell = match what {
        Generated::Man => return output::print(manual(command)?),
        Generated::Bash => Shell::Bash,
        Generated::Zsh => Shell::Zsh,
        Generated::Fish => Shell::Fish,
    };
    clap_complete::generate(shell, &mut command, "nfs4d", &mut text);
    output::print(text)
}

/// One page for all subcommands. clap_mangen's own would refer to a page for each.
fn manual(command: Command) -> io::Result<Vec<u8>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let (man, mut page) = (Man::new(command.clone()).section("8"), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for subcommand in command.get_subcommands() {
        writeln!(page, ".SS {}", subcommand.get_name())?;
        let man = Man::new(subcommand.clone());
        for render in [
            Man::render_synopsis_section,
            Man::render_description_section,
            Man::render_options_section,
        ] {
            let mut section = Vec::new();
            render(&man, &mut section)?;
            for line in String::from_utf8_lossy(&section).lines() {
                let is_heading = line.starts_with(".SH");
                writeln!(page, "{}", if is_heading { ".PP" } else { line })?;
            }
        }
    }
    writeln!(page, ".SH \"SEE ALSO\"\n.BR exports (5),\n.BR nfs (5)")?;
    Ok(page)
}
