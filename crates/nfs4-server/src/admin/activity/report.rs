//! The rows of `nfs4d top`. `--json` prints these, so a field may be added but never changed.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::admin::report::File;
use crate::metrics::Tally;

/// What clients did during a period.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    #[serde(rename = "activity")]
    pub rows: Vec<Row>,
    /// The sum of all that has no row. By operation, it is there only if anything has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rest: Option<Figures>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The first variant that fits is decoded, so the order matters.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Subject {
    Operation {
        address: IpAddr,
        client: Option<String>,
        operation: String,
    },
    Client {
        address: IpAddr,
        /// Known only in a session.
        client: Option<String>,
    },
    File {
        #[serde(flatten)]
        file: File,
        export: String,
    },
    Export {
        export: String,
    },
    User {
        /// `None` under AUTH_NONE, and for a principal that is no user here.
        uid: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub count: u64,
    pub errors: u64,
    pub mean_seconds: f64,
    /// Rows by operation have none.
    #[serde(flatten)]
    pub traffic: Option<Traffic>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// The sum of the waits for rate limits.
    pub throttled_seconds: f64,
}

/// The figure that rows are sorted by, the greatest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Operations and bytes together.
    Load,
    Operations,
    Errors,
    Read,
    Written,
    Latency,
    Throttled,
}

impl Figures {
    pub(super) fn new(tally: &Tally, has_traffic: bool) -> Self {
        Self {
            count: tally.count,
            errors: tally.errors,
            mean_seconds: tally.nanos as f64 / 1e9 / tally.count.max(1) as f64,
            traffic: has_traffic.then(|| Traffic {
                bytes_read: tally.bytes_read,
                bytes_written: tally.bytes_written,
                throttled_seconds: tally.throttled_nanos as f64 / 1e9,
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        let has_traffic =
            |it: Traffic| it.bytes_read + it.bytes_written != 0 || it.throttled_seconds > 0.0;
        self.count == 0 && !self.traffic.is_some_and(has_traffic)
    }

    /// Orders rows from the first to the last. Ties go to the greater load.
    pub fn rank(&self, order: Order) -> impl Ord + use<> {
        let traffic = self.traffic.unwrap_or_default();
        let tally = Tally {
            count: self.count,
            bytes_read: traffic.bytes_read,
            bytes_written: traffic.bytes_written,
            ..Tally::default()
        };
        let nanos = |seconds: f64| (seconds * 1e9) as u64;
        let figure = match order {
            Order::Load => tally.load(),
            Order::Operations => self.count,
            Order::Errors => self.errors,
            Order::Read => traffic.bytes_read,
            Order::Written => traffic.bytes_written,
            Order::Latency => nanos(self.mean_seconds),
            Order::Throttled => nanos(traffic.throttled_seconds),
        };
        std::cmp::Reverse((figure, tally.load()))
    }
}
