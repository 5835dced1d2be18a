//! `/metrics` and `/healthz`, one request to a connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Weak;
use std::time::{Duration, Instant};

use crate::instance::Instance;
use crate::threads;

const LONGEST_REQUEST: usize = 8 << 10;
const MOST_HEADERS: usize = 64;
/// For a whole request to arrive, and for each write.
const PATIENCE: Duration = Duration::from_secs(5);

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Request {
    method: String,
    target: String,
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl Response {
    fn text(status: &'static str, body: impl Into<String>) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: body.into(),
        }
    }
}

pub fn serve(
    listener: TcpListener,
    instance: Weak<impl Instance>,
    health_timeout: Duration,
) -> io::Result<()> {
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    let accept = move || Ok(listener.accept()?.0);
    threads::serve_each("http", accept, move |mut stream: TcpStream| {
        let request = receive(&mut stream)?;
        let response = match (&request, instance.upgrade()) {
            (None, _) => Response::text("400 Bad Request", "this is an HTTP port\n"),
            (_, None) => Response::text(UNAVAILABLE, "the server is stopping\n"),
            (Some(request), Some(instance)) => respond(request, &*instance, health_timeout),
        };
        let mut message = format!(
            "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
            response.status,
            response.content_type,
            response.body.len()
        );
        if request.is_none_or(|request| request.method != "HEAD") {
            message += &response.body;
        }
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(message.as_bytes())
    })
}

/// Gives `None` for what is not HTTP, or is too long.
fn receive(stream: &mut TcpStream) -> io::Result<Option<Request>> {
    let (mut buffer, mut filled) = ([0; LONGEST_REQUEST], 0);
    let deadline = Instant::now() + PATIENCE;
    while filled < buffer.len() {
        let left = deadline.checked_duration_since(Instant::now());
        stream.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        match stream.read(&mut buffer[filled..])? {
            0 => break,
            count => filled += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&buffer[..filled]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                return Ok(head.method.zip(head.path).map(|(method, target)| Request {
                    method: method.into(),
                    target: target.into(),
                }));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

fn respond(request: &Request, instance: &impl Instance, health_timeout: Duration) -> Response {
    match (request.method.as_str(), request.target.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => match instance.metrics() {
            Ok(metrics) => Response {
                content_type: OPENMETRICS,
                ..Response::text(OK, metrics)
            },
            Err(error) => Response::text(UNAVAILABLE, format!("{error}\n")),
        },
        ("GET" | "HEAD", Some("/healthz")) => {
            let health = instance.health(health_timeout);
            Response::text(
                if health.is_healthy { OK } else { UNAVAILABLE },
                health.text,
            )
        }
        ("GET" | "HEAD", _) => Response::text("404 Not Found", "try /metrics or /healthz\n"),
        _ => Response::text("405 Method Not Allowed", "use GET\n"),
    }
}
