//! Tables for people to read.

use std::fmt::{Display, Write};

/// Pads every column but the last, which suits names of any length.
pub fn render<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut rows = Vec::from_iter(rows);
    rows.insert(0, headings.map(String::from));
    align(&rows)
}

/// The same for columns that are chosen at run time. The first row holds the headings.
pub fn align(rows: &[impl AsRef<[String]>]) -> String {
    let rows = Vec::from_iter(rows.iter().map(AsRef::as_ref));
    let last = rows[0].len() - 1;
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..last).filter_map(width).collect();
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            let _ = write!(text, "{cell:width$}  ");
        }
        let _ = writeln!(text, "{}", row[last]);
    }
    text
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
