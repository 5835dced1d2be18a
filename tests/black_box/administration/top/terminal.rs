//! `top` on a pseudo-terminal. The view's layout is tested beside its code.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc;
use std::time::Instant;

use nfs4_client::Result;
use nfs4_tests::{Fixture, POLL, Process, Server, Setup, TIMEOUT, nfs4d};
use nfs4_wire::attr;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

const ENTER_SCREEN: &str = "\x1b[?1049h";
const LEAVE_SCREEN: &str = "\x1b[?1049l";
const SHOW_CURSOR: &str = "\x1b[?25h";

struct TopOnTerminal {
    master: File,
    output: mpsc::Receiver<Vec<u8>>,
    /// What it has written since the last text that was waited for.
    unread: String,
    process: Process,
}

impl TopOnTerminal {
    fn start(server: &Server, arguments: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        resize(&master, 200, 24);
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let end = || slave.try_clone().unwrap();
        // A test that runs in a shell's background would pass on an ignored SIGINT.
        let mut command = Command::new("env");
        command
            .args(["--default-signal", "setsid", "--ctty"])
            .arg(nfs4d().get_program())
            .arg("top")
            .args(arguments);
        command
            .arg("--state-dir")
            .arg(&server.setup.state_dir)
            .env("TERM", "xterm");
        let process = Process(
            command
                .stdin(end())
                .stdout(end())
                .stderr(end())
                .spawn()
                .unwrap(),
        );
        let ((sender, output), mut reader) = (mpsc::channel(), master.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        let mut top = Self {
            master,
            output,
            unread: String::new(),
            process,
        };
        top.wait_for(ENTER_SCREEN);
        top
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.unread.contains(text) {
            match self
                .output
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok(bytes) => self.unread += &String::from_utf8_lossy(&bytes),
                Err(_) => panic!("no {text:?} in {:?}", self.unread),
            }
        }
        self.unread = self.unread.split_once(text).unwrap().1.into();
    }

    fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }

    fn has_usual_modes(&self) -> bool {
        let modes = termios::tcgetattr(&self.master).unwrap().local_modes;
        modes.contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    /// Also checks that the terminal is as it was.
    #[track_caller]
    fn wait_for_exit(&mut self) -> ExitStatus {
        self.wait_for(LEAVE_SCREEN);
        self.wait_for(SHOW_CURSOR);
        let started = Instant::now();
        loop {
            if let Some(status) = self.process.0.try_wait().unwrap() {
                assert!(self.has_usual_modes());
                return status;
            }
            assert!(started.elapsed() < TIMEOUT, "it did not exit");
            std::thread::sleep(POLL);
        }
    }
}

fn resize(terminal: &File, width: u16, height: u16) {
    let size = Winsize {
        ws_row: height,
        ws_col: width,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    termios::tcsetwinsize(terminal, size).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_switch_the_view_and_it_follows_the_size() -> Result<()> {
    let Fixture { server, client, .. } = Fixture::new(1).await?;
    server.write_file("a\x1b[31m", "");
    let file = client.lookup_path("a\x1b[31m").await?;
    let root = client.as_user(0, 0);
    let busy = tokio::spawn(async move {
        while root.getattr(&file, &[attr::SIZE]).await.is_ok() {
            tokio::time::sleep(POLL).await;
        }
    });
    let mut top = TopOnTerminal::start(&server, &["--interval", "0.1"]);
    top.wait_for("GETATTR");
    assert!(!top.has_usual_modes());
    top.press("u");
    top.wait_for("root");
    top.press("f");
    top.wait_for(r"/a\x1b[31m");

    // The keys are on the last line.
    for (width, height) in [(3, 2), (100, 37)] {
        resize(&top.master, width, height);
        top.wait_for("\x1b[2J");
        top.wait_for(&format!("\x1b[{height};1H"));
    }
    top.press("s");
    top.wait_for("OPS/S");
    top.press("q");
    assert!(top.wait_for_exit().success());
    busy.abort();
    Ok(())
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let mut server = Setup::default().start();
    let mut top = TopOnTerminal::start(
        &server,
        &["--by", "user", "--interval", "0.01", "--count", "2"],
    );
    assert!(top.wait_for_exit().success());
    top.wait_for("written a second\r\nUID");

    let mut top = TopOnTerminal::start(&server, &["--interval", "3600"]);
    top.signal(Signal::SIGTERM);
    assert_eq!(top.wait_for_exit().signal(), Some(Signal::SIGTERM as i32));

    // Without a shell, the kernel does not stop it for Ctrl-Z, so it goes on at once.
    let mut top = TopOnTerminal::start(&server, &["--interval", "3600"]);
    top.press("\x1a");
    top.wait_for(LEAVE_SCREEN);
    top.wait_for("Counting...");
    top.press("\x03");
    assert_eq!(top.wait_for_exit().signal(), Some(Signal::SIGINT as i32));

    let mut top = TopOnTerminal::start(&server, &["--interval", "0.05"]);
    server.stop();
    assert_eq!(top.wait_for_exit().code(), Some(1));
    top.wait_for("nfs4d: ");
}
