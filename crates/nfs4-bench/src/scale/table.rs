//! One case's figures, as text and as JSON.

use serde_json::{Value, json};

const NAME_WIDTH: usize = 32;
const FIGURE_WIDTH: usize = 8;

pub struct Table {
    pub(super) case: String,
    pub(super) descriptors: u64,
    /// All have the same columns.
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    name: String,
    figures: Vec<Figure>,
}

struct Figure {
    column: &'static str,
    value: f64,
    decimals: usize,
}

impl Figure {
    fn text(&self) -> String {
        if self.value.is_nan() {
            return "-".into();
        }
        format!("{:.*}", self.decimals, self.value)
    }
}

impl Row {
    pub(super) fn new(name: impl Into<String>) -> Self {
        let (name, figures) = (name.into(), Vec::new());
        Self { name, figures }
    }

    /// Adds a figure. Only the text is rounded. NaN stands for none: a dash, or null.
    pub(super) fn with(mut self, column: &'static str, value: f64, decimals: usize) -> Self {
        self.figures.push(Figure {
            column,
            value,
            decimals,
        });
        self
    }

    fn line(&self, name: &str, show: fn(&Figure) -> String) -> String {
        let mut line = format!("{name:<NAME_WIDTH$}");
        for figure in &self.figures {
            let width = figure.column.len().max(FIGURE_WIDTH);
            line += &format!("  {:>width$}", show(figure));
        }
        line
    }

    fn json(&self) -> Value {
        let mut row = json!({ "name": self.name });
        for figure in &self.figures {
            row[figure.column] = figure.value.into();
        }
        row
    }
}

impl Table {
    pub fn text(&self) -> String {
        let title = format!("{} ({} descriptors)", self.case, self.descriptors);
        let heading = |row: &Row| row.line(&title, |it| it.column.into());
        let figures = |row: &Row| row.line(&row.name, Figure::text);
        let heading = self.rows.first().map(heading).into_iter();
        let lines = heading.chain(self.rows.iter().map(figures));
        lines.map(|line| line + "\n").collect()
    }

    pub fn json(&self) -> Value {
        json!({
            "case": self.case,
            "descriptors": self.descriptors,
            "rows": self.rows.iter().map(Row::json).collect::<Vec<_>>(),
        })
    }
}
