//! Running the view. Keys, signals and samples each have a thread, so a server that is slow to
//! answer never holds up the keyboard.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use nfs4_server::WithoutControls;
use nfs4_server::admin::activity::{Grouping, Selection, Subject};
use nix::sys::signal::{SigSet, Signal, raise};

use super::terminal::{self, Terminal};
use super::user_names::{Names, UserNames};
use super::view::{OTHER_LINES, View};
use super::watch::{Sample, Watch};
use crate::arguments::Top;
use crate::output;
use crate::process::threads;

const SIGNALS: [Signal; 7] = [
    Signal::SIGCONT,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGTSTP,
    Signal::SIGWINCH,
];
/// How long a sample waits for the names of new users.
const NAME_PATIENCE: Duration = Duration::from_millis(250);
/// How long the exit waits for the server to stop counting.
const STOP_PATIENCE: Duration = Duration::from_millis(250);

enum Event {
    Key(char),
    Signal(Signal),
    Sample(Grouping, Sample, Names),
    /// The server will not count in this way.
    Refused(Grouping, anyhow::Error),
    SamplingEnded(anyhow::Result<()>),
}

type Wanted = (Grouping, Selection);

enum Ending {
    Quit,
    /// `--count` is reached.
    Counted,
    Signal(Signal),
}

pub fn run(arguments: &Top, watch: Watch) -> anyhow::Result<()> {
    let (sender, events) = mpsc::channel();
    let (want, wanted) = mpsc::channel();
    let mut session = Session {
        view: View::new(watch.grouping(), arguments.sort),
        max_rows: arguments.rows.map_or(usize::MAX, |rows| rows as usize),
        samples_left: arguments.count.unwrap_or(u64::MAX),
        keys: Some(sender.clone()),
        events: &events,
        want,
    };
    // First, since threads inherit the mask.
    forward_signals(sender.clone())?;
    let (names, first) = (UserNames::start()?, session.wanted());
    threads::start("samples", move || {
        let outcome = forward_samples(watch, &names, first, &wanted, &sender);
        let _ = sender.send(Event::SamplingEnded(outcome));
    })?;

    terminal::leave_screen_before_panics();
    let ending = loop {
        match session.run()? {
            Ending::Signal(Signal::SIGTSTP) => obey(Signal::SIGTSTP)?,
            // It may have moved between the foreground and the background.
            Ending::Signal(Signal::SIGCONT) => {}
            ending => break ending,
        }
    };
    let last = session.view.table();
    drop(session);
    let next = || events.recv_timeout(STOP_PATIENCE).ok();
    std::iter::from_fn(next).find(|it| matches!(it, Event::SamplingEnded(_)));
    match ending {
        Ending::Quit => Ok(()),
        // The alternate screen has gone, and the last sample with it.
        Ending::Counted => output::print(last.to_text()),
        Ending::Signal(signal) => Ok(obey(signal)?),
    }
}

struct Session<'a> {
    view: View,
    max_rows: usize,
    samples_left: u64,
    /// Until the keys have their thread.
    keys: Option<Sender<Event>>,
    events: &'a Receiver<Event>,
    want: Sender<Wanted>,
}

impl Session<'_> {
    /// Has the terminal until it returns.
    fn run(&mut self) -> anyhow::Result<Ending> {
        let mut terminal = Terminal::take_over()?;
        if let Some(events) = self.keys.take_if(|_| terminal::has_keyboard()) {
            threads::start("keys", move || forward_keys(&events))?;
        }
        while self.samples_left != 0 {
            terminal.draw(|frame| self.view.draw(frame))?;
            match self.events.recv()? {
                Event::Key('q') => return Ok(Ending::Quit),
                Event::Key(key) => self.view.press(key),
                Event::Signal(Signal::SIGWINCH) => {}
                Event::Signal(signal) => return Ok(Ending::Signal(signal)),
                Event::Sample(by, ..) | Event::Refused(by, _) if by != self.view.by => {}
                Event::Sample(_, sample, names) => {
                    self.view.show(sample, names);
                    self.samples_left -= 1;
                }
                Event::Refused(_, error) => {
                    (self.view).show_message(WithoutControls(&format!("{error:#}")).to_string());
                }
                Event::SamplingEnded(outcome) => return outcome.map(|()| Ending::Quit),
            }
            let _ = self.want.send(self.wanted());
        }
        Ok(Ending::Counted)
    }

    fn wanted(&self) -> Wanted {
        let room = terminal::height().saturating_sub(OTHER_LINES).max(1);
        let (order, rows) = (self.view.order, self.max_rows.min(room.into()));
        (self.view.by, Selection { order, rows })
    }
}

/// Returns when nothing more is wanted.
fn forward_samples(
    mut watch: Watch,
    names: &UserNames,
    (mut by, mut selection): Wanted,
    wanted: &Receiver<Wanted>,
    events: &Sender<Event>,
) -> anyhow::Result<()> {
    loop {
        match wanted.recv_timeout(watch.time_to_next_step()) {
            Ok(next) => {
                if next.0 != by
                    && let Err(error) = watch.regroup(next.0)
                {
                    let _ = events.send(Event::Refused(next.0, error));
                }
                (by, selection) = next;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        if let Some(sample) = watch.step(selection)? {
            let uids = sample
                .activity
                .rows
                .iter()
                .filter_map(|row| match row.subject {
                    Subject::User { uid } => uid,
                    _ => None,
                });
            let names = names.of(&Vec::from_iter(uids), NAME_PATIENCE);
            let _ = events.send(Event::Sample(watch.grouping(), sample, names));
        }
    }
}

fn forward_keys(events: &Sender<Event>) {
    const ESCAPE: u8 = 0x1b;
    let mut buffer = [0; 64];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
        // Arrows and the like come as sequences, whose letters are no keys.
        for &key in buffer[..count].iter().take_while(|&&it| it != ESCAPE) {
            let _ = events.send(Event::Key(key.into()));
        }
    }
}

fn forward_signals(events: Sender<Event>) -> io::Result<()> {
    let signals = SigSet::from_iter(SIGNALS);
    signals.thread_block()?;
    threads::start("signals", move || {
        while let Ok(signal) = signals.wait() {
            let _ = events.send(Event::Signal(signal));
        }
    })
}

/// Lets a signal have its usual effect. It returns if the process goes on.
fn obey(signal: Signal) -> nix::Result<()> {
    let signals = SigSet::from(signal);
    raise(signal)?;
    signals.thread_unblock()?;
    signals.thread_block()
}
