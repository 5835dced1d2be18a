//! What clients are doing now, for `nfs4d top`.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Admin, show_id};

/// What clients did during a period, the busiest first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub seconds: f64,
    pub activity: Vec<Activity>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Activity {
    pub address: IpAddr,
    /// Known only in a session.
    pub client: Option<String>,
    pub operation: String,
    pub count: u64,
    pub errors: u64,
    pub mean_seconds: f64,
}

impl Admin {
    /// Watches the operations of the next `period`.
    pub fn sample(&self, period: Duration) -> Sample {
        let mut tallies = Vec::from_iter(self.service.metrics().sample(period));
        tallies.sort_by_key(|(key, tally)| (Reverse(tally.count), *key));
        let tallies = tallies.into_iter();
        let activity = tallies.map(|((address, client, opcode), tally)| Activity {
            address,
            client: client.map(show_id),
            operation: opcode.to_string(),
            count: tally.count,
            errors: tally.errors,
            mean_seconds: tally.took.as_secs_f64() / tally.count as f64,
        });
        Sample {
            seconds: period.as_secs_f64(),
            activity: activity.collect(),
        }
    }
}
