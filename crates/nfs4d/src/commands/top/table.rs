//! A sample in words, for lines and for the screen alike.

use nfs4_server::admin::activity::{Figures, Grouping, Order, Subject};

use super::user_names::Names;
use super::watch::Sample;
use crate::output::columns::{self, or_dash};

/// Stands for all that has no row.
const REST: &str = "(others)";

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Client,
    Address,
    Operation,
    Uid,
    User,
    Path,
    Export,
    Operations,
    Errors,
    Read,
    Written,
    Latency,
    Throttled,
}

impl Column {
    /// Paths come last, since they can have any length.
    pub fn all_for(by: Grouping) -> Vec<Self> {
        use Column::*;
        let figures: &[_] = &[Operations, Errors, Read, Written, Latency, Throttled];
        match by {
            Grouping::Operation => vec![Client, Address, Operation, Operations, Errors, Latency],
            Grouping::User => [&[Uid, User], figures].concat(),
            Grouping::Client => [&[Client, Address], figures].concat(),
            Grouping::File => [figures, &[Path]].concat(),
            Grouping::Export => [figures, &[Export]].concat(),
        }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::Client => "CLIENT",
            Self::Address => "ADDRESS",
            Self::Operation => "OPERATION",
            Self::Uid => "UID",
            Self::User => "USER",
            Self::Path => "PATH",
            Self::Export => "EXPORT",
            Self::Operations => "OPS/S",
            Self::Errors => "ERRORS/S",
            Self::Read => "READ/S",
            Self::Written => "WRITE/S",
            Self::Latency => "MEAN",
            Self::Throttled => "THROTTLED",
        }
    }

    /// `None` unless it holds a figure.
    pub fn order(self) -> Option<Order> {
        match self {
            Self::Operations => Some(Order::Operations),
            Self::Errors => Some(Order::Errors),
            Self::Read => Some(Order::Read),
            Self::Written => Some(Order::Written),
            Self::Latency => Some(Order::Latency),
            Self::Throttled => Some(Order::Throttled),
            _ => None,
        }
    }

    fn figure(self, figures: &Figures, seconds: f64) -> Option<String> {
        let traffic = figures.traffic.unwrap_or_default();
        Some(match self {
            Self::Operations => rate(figures.count, seconds),
            Self::Errors => rate(figures.errors, seconds),
            Self::Read => byte_rate(traffic.bytes_read, seconds),
            Self::Written => byte_rate(traffic.bytes_written, seconds),
            Self::Latency => format!("{:.3} ms", figures.mean_seconds * 1e3),
            Self::Throttled => format!("{:.2} s", traffic.throttled_seconds),
            _ => return None,
        })
    }

    fn name(self, subject: &Subject, names: Option<&Names>) -> String {
        match subject {
            Subject::Operation { operation, .. } if self == Self::Operation => operation.clone(),
            Subject::Operation {
                address, client, ..
            }
            | Subject::Client { address, client } => match self {
                Self::Address => address.to_string(),
                _ => or_dash(client.as_ref()),
            },
            Subject::User { uid } if self == Self::Uid => or_dash(*uid),
            Subject::User { uid } => or_dash(uid.and_then(|uid| names?.get(&uid))),
            Subject::File { file, export } => match &file.path {
                Some(path) if file.removed => format!("{path} (deleted)"),
                Some(path) => path.clone(),
                None => format!("(inode {} in {export})", file.inode),
            },
            Subject::Export { export } => export.clone(),
        }
    }
}

pub struct Table {
    pub totals: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
    /// The row for all that has none of its own.
    pub rest: Option<Vec<String>>,
}

impl Table {
    /// Without `names`, users have only their uids.
    pub fn new(by: Grouping, sample: &Sample, names: Option<&Names>) -> Self {
        let Sample { seconds, activity } = sample;
        let mut columns = Column::all_for(by);
        columns.retain(|&it| it != Column::User || names.is_some());
        let first_name = columns.iter().find(|it| it.order().is_none());
        let cells = |subject: Option<&Subject>, figures: &Figures| {
            let cell = |column: &Column| match (column.figure(figures, *seconds), subject) {
                (Some(figure), _) => figure,
                (None, Some(subject)) => column.name(subject, names),
                (None, None) => or_dash((Some(column) == first_name).then_some(REST)),
            };
            columns.iter().map(cell).collect()
        };
        let rows = activity.rows.iter();
        let rest = activity.rest.filter(|it| !it.is_empty());
        Self {
            totals: totals(by, sample),
            rows: rows
                .map(|it| cells(Some(&it.subject), &it.figures))
                .collect(),
            rest: rest.map(|it| cells(None, &it)),
            columns,
        }
    }

    pub fn to_text(&self) -> String {
        let headings = self.columns.iter().map(|it| it.heading().to_owned());
        let mut lines = vec![Vec::from_iter(headings)];
        lines.extend(self.rows.iter().chain(&self.rest).cloned());
        format!("{}\n{}", self.totals, columns::align(&lines))
    }
}

fn totals(by: Grouping, Sample { seconds, activity }: &Sample) -> String {
    let all = activity
        .rows
        .iter()
        .map(|it| &it.figures)
        .chain(&activity.rest);
    let operations = rate(all.clone().map(|it| it.count).sum(), *seconds);
    let errors = rate(all.clone().map(|it| it.errors).sum(), *seconds);
    if by == Grouping::Operation {
        return format!("{operations} operations and {errors} errors a second");
    }
    let traffic = all.filter_map(|it| it.traffic);
    let read = byte_rate(traffic.clone().map(|it| it.bytes_read).sum(), *seconds);
    let written = byte_rate(traffic.map(|it| it.bytes_written).sum(), *seconds);
    format!("{operations} operations, {errors} errors, {read} read and {written} written a second")
}

fn rate(count: u64, seconds: f64) -> String {
    format!("{:.1}", count as f64 / seconds)
}

/// In powers of 1,024, as `ls -h` shows sizes.
fn byte_rate(bytes: u64, seconds: f64) -> String {
    let (mut rate, mut unit) = (bytes as f64 / seconds, None);
    for larger in ['K', 'M', 'G', 'T'] {
        if rate >= 999.5 {
            (rate, unit) = (rate / 1024.0, Some(larger));
        }
    }
    unit.map_or_else(|| format!("{rate:.0}B"), |unit| format!("{rate:.1}{unit}"))
}
