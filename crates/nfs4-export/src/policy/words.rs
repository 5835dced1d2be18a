//! Splitting an exports file into entries and words, and writing a word so that it reads back.

use crate::sys::octal_escape;
use std::fmt::Write;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Word {
    /// Without its quotes and escapes.
    pub(super) bytes: Vec<u8>,
    pub(super) line: usize,
    /// Whether a backslash after the word continued the line.
    pub(super) is_continued: bool,
}

/// An entry ends with its line, unless that ends with a backslash. An error is the line of a quote
/// that is not closed.
pub(super) fn entries(text: &[u8]) -> Vec<Result<Vec<Word>, usize>> {
    let (mut entries, mut entry, mut unclosed) = (Vec::new(), Vec::new(), None);
    for (line, content) in (1..).zip(text.split(|&byte| byte == b'\n')) {
        // Files that were joined have a byte-order mark each.
        let content = content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content);
        let content = content.trim_ascii_end();
        let continues = split(content, line, &mut entry).unwrap_or_else(|line| {
            unclosed.get_or_insert(line);
            content.ends_with(b"\\")
        });
        if let Some(last) = entry.last_mut() {
            last.is_continued |= continues;
        }
        if !continues {
            let words = std::mem::take(&mut entry);
            entries.push(unclosed.take().map_or(Ok(words), Err));
        }
    }
    entries.push(unclosed.map_or(Ok(entry), Err));
    entries.retain(|entry| !entry.as_ref().is_ok_and(Vec::is_empty));
    entries
}

/// Adds the words of one line, and says whether the entry goes on.
fn split(mut rest: &[u8], line: usize, words: &mut Vec<Word>) -> Result<bool, usize> {
    loop {
        rest = rest.trim_ascii_start();
        match rest {
            [] | [b'#', ..] => return Ok(false),
            [b'\\'] => return Ok(true),
            _ => {}
        }
        let (mut bytes, mut is_quoted) = (Vec::new(), false);
        loop {
            rest = match rest {
                [] if is_quoted => return Err(line),
                [] => break,
                [b'\\'] if !is_quoted => break,
                [byte, ..] if byte.is_ascii_whitespace() && !is_quoted => break,
                [b'"', after @ ..] => {
                    is_quoted = !is_quoted;
                    after
                }
                [_, after @ ..] => {
                    let (byte, after) = octal_escape(rest).unwrap_or((rest[0], after));
                    bytes.push(byte);
                    after
                }
            };
        }
        words.push(Word {
            bytes,
            line,
            is_continued: false,
        });
    }
}

pub(super) fn escape(word: &[u8]) -> String {
    let mut text = String::new();
    let is_plain = |c: char| c.is_alphanumeric() || (c.is_ascii_graphic() && !"\"#\\".contains(c));
    for chunk in word.utf8_chunks() {
        let put_octal = |text: &mut String, bytes: &[u8]| {
            for byte in bytes {
                let _ = write!(text, "\\{byte:03o}");
            }
        };
        for c in chunk.valid().chars() {
            match is_plain(c) {
                true => text.push(c),
                false => put_octal(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        put_octal(&mut text, chunk.invalid());
    }
    text
}
