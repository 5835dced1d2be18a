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
pub(super) fn entries(text: &[u8]) -> Result<Vec<Vec<Word>>, usize> {
    let (mut entries, mut entry) = (Vec::new(), Vec::new());
    for (line, content) in (1..).zip(text.split(|&byte| byte == b'\n')) {
        // Files that were joined have a byte-order mark each.
        let content = content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content);
        let continues = split(content.trim_ascii_end(), line, &mut entry)?;
        if let Some(last) = entry.last_mut() {
            last.is_continued |= continues;
        }
        if !continues && !entry.is_empty() {
            entries.push(std::mem::take(&mut entry));
        }
    }
    entries.extend((!entry.is_empty()).then_some(entry));
    Ok(entries)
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
