//! Taking samples from a server, each beginning where the last one ended.

use std::time::{Duration, Instant};

use nfs4_server::admin::activity::{Activity, Grouping, Query, Selection};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::arguments::WhichServer;
use crate::control::{Request, client};

/// The server ends a watch that it has not heard of for ten seconds.
const RENEW_AFTER: Duration = Duration::from_secs(2);
/// A sample is on time if it is late by no more than the interval divided by this.
const TOLERANCE_DIVISOR: u32 = 50;

/// `--json` prints this.
#[derive(Serialize)]
pub struct Sample {
    /// The time that was counted: the interval, or more if the sample was late.
    pub seconds: f64,
    #[serde(flatten)]
    pub activity: Activity,
}

/// The server counts for it until it is dropped.
pub struct Watch {
    server: WhichServer,
    query: Query,
    interval: Duration,
    /// `None` once the server has failed to answer.
    id: Option<u64>,
    /// The start and the end of the running sample.
    began: Instant,
    due: Instant,
}

impl Watch {
    pub fn start(server: WhichServer, query: Query, interval: Duration) -> anyhow::Result<Self> {
        let id = client::ask(&server, &Request::StartWatch(query.clone()))?;
        let began = Instant::now();
        Ok(Self {
            server,
            query,
            interval,
            id: Some(id),
            began,
            due: began + interval,
        })
    }

    pub fn grouping(&self) -> Grouping {
        self.query.by
    }

    /// Starts afresh. After a failure, the watch goes on as it was.
    pub fn regroup(&mut self, by: Grouping) -> anyhow::Result<()> {
        let mut query = self.query.clone();
        query.by = by;
        *self = Self::start(self.server.clone(), query, self.interval)?;
        Ok(())
    }

    pub fn time_to_next_step(&self) -> Duration {
        (self.due.saturating_duration_since(Instant::now())).min(RENEW_AFTER)
    }

    /// Takes a sample if one is due, and otherwise keeps the watch going.
    pub fn step(&mut self, selection: Selection) -> anyhow::Result<Option<Sample>> {
        let now = Instant::now();
        if now < self.due {
            if !self.ask::<bool>(Request::RenewWatch)? {
                self.regroup(self.query.by)?;
            }
            return Ok(None);
        }
        let Some(activity) = self.ask(|id| Request::Activity(id, selection))? else {
            // The server has restarted, or this program was stopped for long.
            self.regroup(self.query.by)?;
            return Ok(None);
        };
        let end = end_of_sample(self.due, now, self.interval);
        let seconds = (end - self.began).as_secs_f64();
        (self.began, self.due) = (end, end + self.interval);
        Ok(Some(Sample { seconds, activity }))
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        request: impl FnOnce(u64) -> Request,
    ) -> anyhow::Result<T> {
        let id = self.id.take().unwrap_or_default();
        let answer = client::ask(&self.server, &request(id))?;
        self.id = Some(id);
        Ok(answer)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // If this fails, the server ends the watch by itself.
            let _ = client::ask::<()>(&self.server, &Request::StopWatch(id));
        }
    }
}

/// The server counts until it is asked, which after Ctrl-Z or slow output is later than was `due`.
fn end_of_sample(due: Instant, asked: Instant, interval: Duration) -> Instant {
    match asked - due <= interval / TOLERANCE_DIVISOR {
        true => due,
        false => asked,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sample_ends_when_it_is_taken() {
        let (due, interval) = (Instant::now(), Duration::from_secs(1));
        let [on_time, late] = [2, 900].map(|millis| due + Duration::from_millis(millis));
        assert_eq!(end_of_sample(due, on_time, interval), due);
        assert_eq!(end_of_sample(due, late, interval), late);
    }
}
