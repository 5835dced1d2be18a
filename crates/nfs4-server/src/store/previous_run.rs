//! Taking the records over from the previous run, at a start.

use std::time::Duration;

use nfs4_state::{ClientRecord, Holdings, PlannedStop, PreviousRun, Principal};

use super::updater::Updater;
use super::{
    RecordChange, RecordStore, Recorded, StoreError, StoredClient, StoredHoldings, planned_stop,
};

const UNKNOWN_KINDS: u8 = u8::MAX;

pub(crate) struct Previous {
    pub(crate) run: PreviousRun,
    /// Whether `run` has the record of a planned stop.
    pub(crate) was_planned: bool,
    /// The lease time in the store.
    pub(crate) stored_lease: Option<Duration>,
}

impl Recorded {
    /// Makes the store fit for this run to grant state. Afterwards an older program refuses it, and
    /// the record of a planned stop is used up, so this is the last step of a start that can fail.
    pub(crate) fn take_over(
        self,
        store: Box<dyn RecordStore>,
        default_lease: Duration,
    ) -> Result<(Previous, Updater), StoreError> {
        let mut updater = Updater::new(store, &self.clients);
        let is_current = !updater.is_behind();
        if !is_current && !self.holdings.is_empty() {
            tracing::warn!(
                "the client records may be out of date, so each client on record may hold anything"
            );
        }
        let token = self.stop_token.as_ref().filter(|_| is_current);
        let stop = token.and_then(|token| read_planned_stop(updater.store(), token));

        let changes = self.first_changes(is_current);
        match updater.apply(&changes) {
            Ok(()) if self.has_old_format => {
                tracing::info!(
                    "migrated the client records to a format that older releases refuse"
                );
            }
            Ok(()) => {}
            Err(error) if updater.defer(changes) => tracing::warn!("starting anyway: {error}"),
            Err(error) => return Err(error),
        }
        let (stored_lease, was_planned) = (self.lease, stop.is_some());
        let run = self.previous_run(default_lease, is_current);
        let previous = Previous {
            run: stop.into_iter().fold(run, PreviousRun::with_planned_stop),
            was_planned,
            stored_lease,
        };
        Ok((previous, updater))
    }

    fn first_changes(&self, is_current: bool) -> Vec<RecordChange> {
        let migration = self.has_old_format.then_some(RecordChange::Migrate);
        let removal = (self.stop_token.as_ref()).map(|_| RecordChange::StopToken(None));
        // Outdated kinds must be gone before the marker returns.
        let outdated = self.holdings.iter().filter(|_| !is_current);
        let outdated = outdated.map(|((sessions, name), it)| RecordChange::Holdings {
            sessions: *sessions,
            name: name.clone(),
            holdings: Some(StoredHoldings::new(UNKNOWN_KINDS, it.details.clone())),
        });
        migration
            .into_iter()
            .chain(removal)
            .chain(outdated)
            .collect()
    }

    pub(super) fn previous_run(mut self, default_lease: Duration, is_current: bool) -> PreviousRun {
        let record = |it: StoredClient| {
            let stored = self.holdings.remove(&(it.sessions, it.name.clone()));
            let record = ClientRecord::new(it.name, it.sessions, Principal::new(&it.principal));
            let Some(stored) = stored else {
                return record;
            };
            // A kind that only a later version knows could conflict with anything. Without kinds the
            // details limit nothing, and still give the address and the permitted users.
            let kinds = Holdings::from_bits(stored.kinds).filter(|_| is_current);
            record.with_holdings(kinds).with_details(stored.details)
        };
        let clients = self.clients.into_iter().map(record).collect();
        PreviousRun::new(clients, self.lease.unwrap_or(default_lease))
    }
}

fn read_planned_stop(store: &dyn RecordStore, token: &[u8]) -> Option<PlannedStop> {
    let stop = PlannedStop::from_bytes(&planned_stop::read(store, token)?);
    if stop.is_none() {
        planned_stop::report_unusable("this nfs4d does not know its format");
    }
    stop
}
