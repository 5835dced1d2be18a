//! The exports that are not served and the mounts that hang, for `status`, the metrics and the
//! health check.

use std::fmt;
use std::time::{Duration, Instant};

use nfs4_export::ProblemKind;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::report::{NOT_ANSWERED, Problem, ProblemState};
use super::{Admin, show_path};
use crate::runtime::Escaped;

/// A mount inside an export does not fail the health check, so it must not hold it up for long.
const INNER_MOUNTS_WAIT: Duration = Duration::from_secs(1);
/// For a check's thread to start.
const MARGIN: Duration = Duration::from_millis(100);

impl Admin {
    /// What is known now, by path. It waits for no disk.
    pub(super) fn problems(&self) -> Vec<Problem> {
        let (exports, timeout) = (&self.backend().exports, self.health_timeout);
        let hung = self.checks.hung(exports, timeout).into_iter();
        let hung = hung.map(|(path, time)| (path, ProblemKind::Hung(time)));
        let others = exports.problems(timeout).into_iter();
        let all = hung.chain(others.map(|it| (it.path, it.kind)));
        let mut problems = Vec::from_iter(all.map(|(path, kind)| {
            let (state, reason, seconds) = match kind {
                ProblemKind::Skipped(reason) => (ProblemState::Skipped, reason, None),
                ProblemKind::Waiting(reason) => (ProblemState::Waiting, reason, None),
                ProblemKind::Failed(reason) => (ProblemState::Failed, reason, None),
                ProblemKind::Hung(time) => (
                    ProblemState::Hung,
                    NOT_ANSWERED.into(),
                    Some(time.as_secs()),
                ),
            };
            Problem {
                path: show_path(&path),
                state,
                reason: Escaped(reason.as_bytes()).to_string(),
                seconds,
            }
        }));
        problems.sort_by(|a, b| a.path.cmp(&b.path));
        problems.dedup_by(|a, b| a.path == b.path);
        problems
    }

    /// Checks the mounts inside exports first, for about a second at most.
    pub fn check_for_problems(&self) -> Vec<Problem> {
        let wait = self.health_timeout.min(INNER_MOUNTS_WAIT) + MARGIN;
        (self.backend().exports).check_inner_mounts(Instant::now() + wait);
        self.problems()
    }
}

pub(super) fn encode(problems: &[Problem], encoder: &mut DescriptorEncoder) -> fmt::Result {
    let help = "Exports that are not served, and mounts that do not work.";
    let mut family = encoder.encode_descriptor("export_problems", help, None, MetricType::Gauge)?;
    for state in ProblemState::ALL {
        let count = problems.iter().filter(|it| it.state == state).count() as u64;
        (family.encode_family(&[("state", state.name())])?).encode_gauge(&count)?;
    }
    let (name, help) = ("export_problem_reason", "1 for each of them.");
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for it in problems {
        let labels = [
            ("path", &*it.path),
            ("state", it.state.name()),
            ("reason", &*it.reason),
        ];
        family.encode_family(&labels)?.encode_gauge(&1_u64)?;
    }
    Ok(())
}
