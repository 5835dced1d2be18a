//! Taking over the terminal, and giving it back as it was.

use std::io::{self, IsTerminal, Stdout, Write};
use std::{env, panic};

use ratatui::Frame;
use ratatui::backend::TermionBackend;
use ratatui::termion::{self, clear, cursor, screen};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

/// A serial console may not know its size.
pub fn can_be_drawn_on() -> bool {
    io::stdout().is_terminal()
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
        && termion::terminal_size().is_ok_and(|(width, height)| width != 0 && height != 0)
}

/// A program in the background, as under `timeout`, would be stopped for touching the keyboard.
pub fn has_keyboard() -> bool {
    let foreground = termios::tcgetpgrp(io::stdin()).ok();
    io::stdin().is_terminal() && foreground.is_none_or(|it| it == rustix::process::getpgrp())
}

pub fn height() -> u16 {
    termion::terminal_size().map_or(0, |(_, height)| height)
}

/// Dropping it restores the terminal.
pub struct Terminal {
    screen: ratatui::Terminal<TermionBackend<Stdout>>,
    keyboard: Option<Termios>,
}

impl Terminal {
    pub fn take_over() -> io::Result<Self> {
        let terminal = Self {
            screen: ratatui::Terminal::new(TermionBackend::new(io::stdout()))?,
            keyboard: (has_keyboard().then(|| termios::tcgetattr(io::stdin()))).transpose()?,
        };
        if let Some(mut modes) = terminal.keyboard.clone() {
            // Unlike raw mode, this leaves Ctrl-C and Ctrl-Z their signals.
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            modes.special_codes[SpecialCodeIndex::VTIME] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        write!(io::stdout(), "{}{}", screen::ToAlternateScreen, clear::All)?;
        Ok(terminal)
    }

    /// Follows the terminal's size.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.screen.draw(draw).map(drop)
    }
}

impl Drop for Terminal {
    /// Errors mean that the terminal is gone.
    fn drop(&mut self) {
        if let Some(modes) = &self.keyboard {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, modes);
        }
        leave_screen();
    }
}

/// Otherwise a panic's message would go with the alternate screen.
pub fn leave_screen_before_panics() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        leave_screen();
        report(panic);
    }));
}

fn leave_screen() {
    let mut stdout = io::stdout();
    let _ = write!(stdout, "{}{}", screen::ToMainScreen, cursor::Show);
    let _ = stdout.flush();
}
