//! Escaping names that clients chose, so that none can forge a log line or control a terminal.

use std::fmt::{self, Write};

/// Shows any bytes as text from which they can be recovered. A backslash is doubled, and each byte
/// that is not UTF-8 or is part of a control character becomes `\xNN`.
pub struct Escaped<'a>(pub &'a [u8]);

/// Shows text with its control characters as `\xNN`. Backslashes are left alone, so text that is
/// already [`Escaped`] does not change.
pub struct WithoutControls<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\\' => f.write_str(r"\\")?,
                    _ => write_character(f, character)?,
                }
            }
            write_bytes(f, chunk.invalid())?;
        }
        Ok(())
    }
}

impl fmt::Display for WithoutControls<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| write_character(f, it))
    }
}

fn write_character(f: &mut fmt::Formatter<'_>, character: char) -> fmt::Result {
    let breaks_or_reorders_lines = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    if character.is_control() || breaks_or_reorders_lines {
        return write_bytes(f, character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    f.write_char(character)
}

fn write_bytes(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(f, r"\x{byte:02x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        let shown = |bytes: &[u8]| Escaped(bytes).to_string();
        assert_eq!(shown("café 文 'a'".as_bytes()), "café 文 'a'");
        assert_eq!(shown(b"caf\xe9\n\x1b[2J"), r"caf\xe9\x0a\x1b[2J");
        assert_eq!(shown(br"\xe9"), r"\\xe9");
        assert_eq!(shown("\u{9b}\u{202e}".as_bytes()), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(WithoutControls("\\xe9\n").to_string(), r"\xe9\x0a");
    }
}
