//! The metrics as Prometheus reads them.

use std::collections::BTreeMap;
use std::fmt;

use nfs4_export::Exports;
use nfs4_wire::{OpCode, Status};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeCounterValue, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::{Registry, Unit};

use super::report::Summary;
use super::show_path;
use crate::metrics::totals::Histogram;
use crate::metrics::{Metrics, Tally};

pub(super) fn expose(metrics: &Metrics, exports: &Exports, summary: Summary) -> String {
    let totals = metrics.totals();
    let histograms = OpCode::KNOWN
        .iter()
        .filter_map(|&opcode| Some((opcode, totals?.histogram(opcode))))
        .filter(|(_, histogram)| histogram.count != 0);
    let by_export = metrics.settle_exports(exports).into_iter();
    let mut registry = Registry::with_prefix("nfs4d");
    registry.register_collector(Box::new(Scrape {
        histograms: histograms.collect(),
        errors: totals.map(|totals| totals.errors()).unwrap_or_default(),
        by_export: by_export
            .map(|(path, tally)| (show_path(&path), tally))
            .collect(),
        panics: metrics.panics(),
        summary,
    }));
    let mut exposition = String::new();
    text::encode(&mut exposition, &registry).expect("a String takes any text");
    exposition
}

#[derive(Debug)]
struct Scrape {
    histograms: Vec<(OpCode, Histogram)>,
    errors: BTreeMap<(OpCode, Status), u64>,
    by_export: Vec<(String, Tally)>,
    panics: u64,
    summary: Summary,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let help = "Operations that have ended.";
        let mut family =
            encoder.encode_descriptor("operations", help, None, MetricType::Counter)?;
        for (opcode, histogram) in &self.histograms {
            family
                .encode_family(&[("operation", opcode.to_string())])?
                .encode_counter::<NoLabelSet, _, u64>(&histogram.count, None)?;
        }

        let help = "Operations that ended with a status other than OK.";
        let mut family = encoder.encode_descriptor("errors", help, None, MetricType::Counter)?;
        for ((opcode, status), count) in &self.errors {
            let (opcode, status) = (opcode.to_string(), status.to_string());
            family
                .encode_family(&[("operation", opcode), ("status", status)])?
                .encode_counter::<NoLabelSet, _, u64>(count, None)?;
        }

        let help = "How long operations took, with their waits for the disk.";
        let (unit, kind) = (Some(&Unit::Seconds), MetricType::Histogram);
        let mut family = encoder.encode_descriptor("operation_duration", help, unit, kind)?;
        for (opcode, it) in &self.histograms {
            family
                .encode_family(&[("operation", opcode.to_string())])?
                .encode_histogram::<NoLabelSet>(it.seconds, it.count, &it.buckets, None)?;
        }

        let help = "Operations that panicked, and answered SERVERFAULT.";
        encoder
            .encode_descriptor("panics", help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&self.panics, None)?;
        self.encode_exports(&mut encoder)?;
        super::problems::encode(&self.summary.problems, &mut encoder)?;
        self.encode_gauges(&mut encoder)
    }
}

impl Scrape {
    fn encode_exports(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Operations on the files of an export.";
        self.encode_by_export(encoder, "export_operations", help, |it| it.count)?;
        let help = "Data that clients read from an export.";
        self.encode_by_export(encoder, "export_read_bytes", help, |it| it.bytes_read)?;
        let help = "Data that clients wrote to an export.";
        self.encode_by_export(encoder, "export_written_bytes", help, |it| it.bytes_written)?;
        let help = "The sum of the times that operations waited for a rate limit.";
        let seconds = |it: &Tally| it.throttled_nanos as f64 / 1e9;
        self.encode_by_export(encoder, "throttled_seconds", help, seconds)
    }

    fn encode_by_export<T: EncodeCounterValue>(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: impl Fn(&Tally) -> T,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (path, tally) in &self.by_export {
            family
                .encode_family(&[("export", path.as_str())])?
                .encode_counter::<NoLabelSet, _, u64>(&value(tally), None)?;
        }
        Ok(())
    }

    fn encode_gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut gauge = |name: &str, help: &str, value: u64| {
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&value)
        };
        let it = &self.summary;
        for (name, help, count) in [
            ("exports", "Exports being served.", it.exports.len()),
            ("connections", "Connections from clients.", it.connections),
            ("clients", "Confirmed clients.", it.clients),
            ("sessions", "Sessions.", it.sessions),
            ("opens", "Opens.", it.opens),
            ("lock_stateids", "Lock stateids.", it.lock_stateids),
            ("delegations", "Delegations.", it.delegations),
            ("descriptors", "Cached and pinned files.", it.descriptors),
            ("grace", "1 during the grace period.", it.grace.into()),
            (
                "awaited_clients",
                "Clients that the grace period waits for.",
                it.awaited.len(),
            ),
        ] {
            gauge(name, help, count as u64)?;
        }
        let help = "Data that clients wrote and that is not on disk yet.";
        gauge("unwritten_bytes", help, it.unwritten_bytes)?;
        gauge("uptime_seconds", "Time since the start.", it.uptime_seconds)
    }
}
