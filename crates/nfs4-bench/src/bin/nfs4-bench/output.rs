//! Printing results.

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde_json::Value;

/// A column of a table: its heading and its width.
#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str, usize),
    Right(&'static str, usize),
}

pub fn heading<const N: usize>(columns: [Column; N]) -> String {
    let heading = |(Column::Left(heading, _) | Column::Right(heading, _))| heading.into();
    line(columns, columns.map(heading))
}

pub fn line<const N: usize>(columns: [Column; N], cells: [String; N]) -> String {
    let pad = |(cell, column): (&String, Column)| match column {
        Column::Left(_, width) => format!("{cell:<width$} "),
        Column::Right(_, width) => format!("{cell:>width$} "),
    };
    let line: String = cells.iter().zip(columns).map(pad).collect();
    line.trim_end().into()
}

/// A figure for a table, or a dash.
pub fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |it| format!("{it:.decimals$}"))
}

/// A server's name, with its version if it is a peer.
pub fn label(server: &str, version: Option<&str>) -> String {
    version.map_or(server.into(), |version| format!("{server}-{version}"))
}

pub fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot print the results")
}

pub fn print_json(values: impl IntoIterator<Item = Value>) -> Result<()> {
    print(&format!("{:#}", Value::from_iter(values)))
}
