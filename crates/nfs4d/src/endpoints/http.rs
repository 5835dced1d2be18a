//! `/metrics` and `/healthz`, one request to a connection.

use std::io::{self, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Weak;
use std::time::Duration;

use httparse::Status;

use super::Instance;
use super::acceptor::{self, Protocol};

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Request<'a> {
    method: &'a str,
    target: &'a str,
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

#[derive(derive_more::Constructor)]
struct Http<I> {
    listener: TcpListener,
    instance: Weak<I>,
    health_timeout: Duration,
}

pub fn serve(
    listener: TcpListener,
    instance: Weak<impl Instance>,
    health_timeout: Duration,
) -> io::Result<()> {
    acceptor::start("http", Http::new(listener, instance, health_timeout))
}

pub fn announce(listener: &TcpListener) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("metrics are at http://{address}/metrics");
    }
}

impl<I: Instance> Protocol for Http<I> {
    type Stream = TcpStream;

    fn listener(&self) -> impl AsFd {
        &self.listener
    }

    fn accept(&self) -> io::Result<(TcpStream, IpAddr)> {
        let (stream, peer) = self.listener.accept()?;
        Ok((stream, peer.ip()))
    }

    fn is_complete(request: &[u8]) -> bool {
        request.len() >= MAX_REQUEST_BYTES || !matches!(parse(request), Ok(None))
    }

    fn answer(&self, mut stream: TcpStream, request: &[u8]) -> io::Result<()> {
        let request = parse(request).ok().flatten();
        let response = match (&request, self.instance.upgrade()) {
            (None, _) => Response::text("400 Bad Request", "this is an HTTP port\n"),
            (_, None) => Response::text(UNAVAILABLE, "the server is stopping\n"),
            (Some(request), Some(instance)) => respond(request, &*instance, self.health_timeout),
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
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        stream.write_all(message.as_bytes())
    }
}

/// Returns `None` for an incomplete request.
fn parse(request: &[u8]) -> Result<Option<Request<'_>>, httparse::Error> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let is_whole = matches!(head.parse(request)?, Status::Complete(_));
    let line = head.method.zip(head.path).filter(|_| is_whole);
    Ok(line.map(|(method, target)| Request { method, target }))
}

fn respond(request: &Request, instance: &impl Instance, health_timeout: Duration) -> Response {
    match (request.method, request.target.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => match instance.metrics() {
            Ok(metrics) => Response {
                content_type: OPENMETRICS,
                ..Response::text(OK, metrics)
            },
            Err(error) => Response::text(UNAVAILABLE, format!("{error}\n")),
        },
        ("GET" | "HEAD", Some("/healthz")) => {
            let health = instance.health(health_timeout);
            let status = if health.is_healthy { OK } else { UNAVAILABLE };
            Response::text(status, health.text)
        }
        ("GET" | "HEAD", _) => Response::text("404 Not Found", "try /metrics or /healthz\n"),
        _ => Response::text("405 Method Not Allowed", "use GET\n"),
    }
}
