//! Taking the records over from the previous run, at a start.

use std::time::Duration;

use nfs4_state::{ClientRecord, Holdings, PlannedStop, PreviousRun, Principal};

use super::{RecordChange, RecordStore, Recorded, StoreError, StoredClient, planned_stop};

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
        store: &dyn RecordStore,
        default_lease: Duration,
    ) -> Result<Previous, StoreError> {
        let token = self.stop_token.as_ref();
        let record = token.and_then(|token| planned_stop::read(store, token));
        let stop = record.and_then(|record| {
            PlannedStop::from_bytes(&record).or_else(|| {
                planned_stop::report_unusable("this nfs4d does not know its format");
                None
            })
        });
        let migration = self.has_old_format.then_some(RecordChange::Migrate);
        let removal = token.map(|_| RecordChange::StopToken(None));
        let changes = Vec::from_iter(migration.into_iter().chain(removal));
        if !changes.is_empty() {
            store.apply(&changes)?;
        }
        if self.has_old_format {
            tracing::info!("migrated the client records to a format that older releases refuse");
        }
        let (stored_lease, was_planned) = (self.lease, stop.is_some());
        let run = self.previous_run(default_lease);
        Ok(Previous {
            run: stop.into_iter().fold(run, PreviousRun::with_planned_stop),
            was_planned,
            stored_lease,
        })
    }

    pub(super) fn previous_run(mut self, default_lease: Duration) -> PreviousRun {
        let record = |it: StoredClient| {
            let stored = self.holdings.remove(&(it.sessions, it.name.clone()));
            let record = ClientRecord::new(it.name, it.sessions, Principal::new(&it.principal));
            let Some(stored) = stored else {
                return record;
            };
            match Holdings::from_bits(stored.kinds) {
                Some(kinds) => (record.with_holdings(Some(kinds))).with_details(stored.details),
                // A kind that only a later version knows could conflict with anything.
                None => record.with_holdings(Some(Holdings::ALL)),
            }
        };
        let clients = self.clients.into_iter().map(record).collect();
        PreviousRun::new(clients, self.lease.unwrap_or(default_lease))
    }
}
