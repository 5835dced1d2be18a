//! The program's own threads. They are apart from the server's, so they answer when those hang.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

/// Further connections to one listener are closed at once.
const MOST_CONNECTIONS: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub fn start(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(work)?;
    Ok(())
}

/// Serves each connection on a thread of its own, for as long as the process lasts.
pub fn serve_each<C: Send + 'static>(
    name: &'static str,
    accept: impl Fn() -> io::Result<C> + Send + 'static,
    serve: impl Fn(C) -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    let serve = Arc::new(serve);
    start(name, move || {
        loop {
            match accept() {
                Ok(_) if Arc::strong_count(&serve) > MOST_CONNECTIONS => {}
                Ok(connection) => {
                    let serve = Arc::clone(&serve);
                    // Either failure closes the connection, which tells its peer.
                    let _ = start(name, move || drop(serve(connection)));
                }
                Err(_) => thread::sleep(PAUSE_AFTER_ERROR),
            }
        }
    })
}
