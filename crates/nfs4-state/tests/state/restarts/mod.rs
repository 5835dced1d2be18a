//! Random requests around planned stops and crashes, with `early_grace`. Each client keeps its own
//! account of its state, and every answer is checked against all the accounts.
//! The fuzz target `state` includes this module too.

mod belief;
mod directories;
mod reclaims;
mod requests;
mod run;
mod step;

use crate::fixture::*;
pub use run::Violation;
use run::{Checked, Run};
use step::{End, Plan, Step};

/// A fault in the server's storage, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    UsesStopTwice,
    LosesStop,
    KeepsRemovedRecords,
    LosesDetails,
}

pub fn check(input: &[Encoded], fault: Option<Fault>, seen: &mut Outcomes) -> Checked {
    let (mut server, mut beliefs) = (Server::early(), Default::default());
    let (mut is_exact, mut last_stop) = (true, PlannedStop::default());
    let mut old_stateids = Default::default();
    for plan in &Plan::decode_all(input) {
        let at_start = server.records();
        let mut run = Run {
            server: &server,
            beliefs: &mut beliefs,
            is_exact,
            seen,
            peers: Default::default(),
            stateids: Default::default(),
            old_stateids,
            directories: Default::default(),
            finished: Default::default(),
            seconds: 0,
        };
        run.follow(plan)?;
        old_stateids = std::mem::take(&mut run.stateids);
        drop(run);
        // A record that could not be removed counts as after a crash, and so does an awaited client's.
        is_exact = plan.end == End::Stop
            && (is_exact || !server.state.in_grace())
            && !plan.steps.iter().any(|it| matches!(it, Step::Fail(_)));
        let mut stop = end(&server, plan.end);
        let mut records = server.records();
        match fault {
            Some(Fault::UsesStopTwice) => last_stop = stop.get_or_insert(last_stop).clone(),
            Some(Fault::LosesStop) => stop = None,
            Some(Fault::KeepsRemovedRecords) => {
                let is_removed = |old: &ClientRecord| records.iter().all(|it| it.name != old.name);
                records.extend(Vec::from_iter(at_start.into_iter().filter(is_removed)));
                is_exact = false;
            }
            Some(Fault::LosesDetails) => records.iter_mut().for_each(|it| it.details.clear()),
            None => {}
        }
        server = server.restart_from(records, stop.unwrap_or_default());
    }
    Ok(())
}

/// Gives the record of the stop, if it is stored.
fn end(server: &Server, end: End) -> Option<PlannedStop> {
    match end {
        End::Stop => return Some(server.stop(usize::MAX)),
        End::HastyStop(most) => return Some(server.stop(most)),
        End::CrashWhileStopping(most) => _ = server.stop(most),
        End::Crash(most) => _ = server.store(most),
    }
    None
}
