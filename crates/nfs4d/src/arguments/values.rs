//! Parsers for the values of flags. Each error says what to write.

use std::net::SocketAddr;
use std::time::Duration;

pub fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replacen("localhost:", "127.0.0.1:", 1)
        .parse()
        .map_err(|_| "write an address and a port, like 127.0.0.1:2049 or [::]:2049")
}

/// A value of `--listen`.
#[derive(Clone, Copy)]
pub struct ListenAddress {
    address: SocketAddr,
    has_port: bool,
}

impl ListenAddress {
    pub fn with_default_port(mut self, port: u16) -> SocketAddr {
        if !self.has_port {
            self.address.set_port(port);
        }
        self.address
    }
}

/// IPv6 needs its brackets even without a port, since `::1:2049` is an address too.
pub fn listen_address(text: &str) -> Result<ListenAddress, &'static str> {
    let text = text.trim();
    let parse =
        |text, has_port| socket_address(text).map(|address| ListenAddress { address, has_port });
    parse(text, true)
        .or(parse(&format!("{text}:0"), false))
        .map_err(|_| "write an address, like 127.0.0.1:2049, 10.0.0.1 or [::], or use --port")
}

pub fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write a host and a port, like server:2049 or [::1]:2049"),
    }
}

pub fn etcd_url(text: &str) -> Result<String, &'static str> {
    let url = text.strip_suffix('/').unwrap_or(text);
    let server = url.strip_prefix("http://").or(url.strip_prefix("https://"));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    server
        .filter(|server| server.chars().all(is_plain) && host_and_port(server).is_ok())
        .map(|_| url.into())
        .ok_or("write a scheme, a host and a port, like http://10.0.0.1:2379")
}

pub fn group_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ((1..=64).contains(&text.len()) && text.chars().all(is_plain))
        .then(|| text.into())
        .ok_or("write up to 64 letters, digits, dots, hyphens and underscores")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.01..=3600.0).contains(it));
    let seconds = seconds.ok_or("write a number from 0.01 to 3600")?;
    Ok(Duration::from_secs_f64(seconds))
}
