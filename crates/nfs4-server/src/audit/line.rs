//! The fields of one line, as JSON. serde_json would take several times as long, since each name
//! would pass through `Escaped` first.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::runtime::Escaped;

/// A refused request can hold a name of any length. No valid name or link text is longer than this.
const MAX_TEXT_BYTES: usize = 4096;

/// Each field begins with a comma, because the writer puts the time first.
pub(crate) struct Line<'a>(pub(super) &'a mut Vec<u8>);

impl Line<'_> {
    /// A value that needs no escaping.
    pub(crate) fn word(&mut self, key: &str, word: &str) {
        self.key(key);
        self.0.push(b'"');
        self.0.extend_from_slice(word.as_bytes());
        self.0.push(b'"');
    }

    pub(crate) fn words<'w>(&mut self, key: &str, words: impl Iterator<Item = &'w str>) {
        self.key(key);
        self.0.push(b'[');
        for (index, word) in words.enumerate() {
            let separator = if index == 0 { "" } else { "," };
            let _ = write!(self.0, "{separator}\"{word}\"");
        }
        self.0.push(b']');
    }

    pub(crate) fn number(&mut self, key: &str, number: impl itoa::Integer) {
        self.key(key);
        self.digits(number);
    }

    /// Left out unless it is set.
    pub(crate) fn flag(&mut self, key: &str, is_set: bool) {
        if is_set {
            self.key(key);
            self.0.extend_from_slice(b"true");
        }
    }

    pub(crate) fn address(&mut self, key: &str, address: IpAddr) {
        self.key(key);
        self.0.push(b'"');
        match address {
            IpAddr::V4(address) => {
                for octet in address.octets() {
                    self.digits(octet);
                    self.0.push(b'.');
                }
                self.0.pop();
            }
            IpAddr::V6(address) => _ = write!(self.0, "{address}"),
        }
        self.0.push(b'"');
    }

    pub(crate) fn text(&mut self, key: &str, text: &[u8]) {
        self.key(key);
        self.0.push(b'"');
        self.escaped(text);
        self.0.push(b'"');
    }

    /// The path, or with `name` that of an entry of it. Null if it is unknown.
    pub(crate) fn path(&mut self, key: &str, path: Option<&Path>, name: Option<&[u8]>) {
        self.key(key);
        let Some(path) = path.map(|it| it.as_os_str().as_bytes()) else {
            return self.0.extend_from_slice(b"null");
        };
        self.0.push(b'"');
        self.escaped(path);
        if let Some(name) = name {
            if path != b"/" {
                self.0.push(b'/');
            }
            self.escaped(name);
        }
        self.0.push(b'"');
    }

    fn key(&mut self, key: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn digits(&mut self, number: impl itoa::Integer) {
        (self.0).extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    /// `Escaped` leaves no control character, so JSON needs only two more escapes.
    fn escaped(&mut self, text: &[u8]) {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        let is_plain = |byte| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
        // Unlike `all`, this is vectorised.
        if text.iter().fold(true, |all, &byte| all & is_plain(byte)) {
            return self.0.extend_from_slice(text);
        }
        for byte in Escaped(text).to_string().into_bytes() {
            if matches!(byte, b'"' | b'\\') {
                self.0.push(b'\\');
            }
            self.0.push(byte);
        }
    }
}
