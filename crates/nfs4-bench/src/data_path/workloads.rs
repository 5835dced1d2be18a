//! Every workload, by name.

use super::Workload;
use super::file_io::{Contents, FileIo};
use super::transfer::{Commits, Pattern};
use crate::baselines::Baseline;
use crate::servers::nfs4d::DataPath;

const KIB: u32 = 1 << 10;
const MIB: u64 = 1 << 20;

const AS_SHIPPED: DataPath = DataPath {
    baseline: None,
    read_latency_ms: None,
    flush_latency_ms: None,
    dirty_high_mib: None,
};

const RECORDS: Pattern = Pattern {
    streams: 12,
    block: 8 * KIB,
    random: false,
    read_percent: 0,
    commits: Commits::Every(32),
    counts: true,
};
const RANDOM_READS: Pattern = Pattern {
    streams: 8,
    block: 8 * KIB,
    random: true,
    read_percent: 100,
    commits: Commits::Never,
    counts: true,
};
const LARGE_WRITES: Pattern = Pattern {
    streams: 8,
    block: 1024 * KIB,
    commits: Commits::Every(64),
    ..RECORDS
};

const COMMIT: Workload = Workload {
    name: "commit",
    about: "12 streams, a file each: 8 KiB WRITEs, and a COMMIT after every 32",
    unit: ("writes/s", 1.0),
    io: FileIo {
        files: 12,
        file_bytes: 64 * MIB,
        contents: Contents::Empty,
        patterns: &[RECORDS],
    },
    conditions: AS_SHIPPED,
    baseline: Some(Baseline::FlushLock),
    beside_ganesha: true,
};
const COLD: Workload = Workload {
    name: "cold",
    about: "8 readers and 8 writers, random 8 KiB, in one file that starts uncached",
    unit: ("writes/s", 1.0),
    io: FileIo {
        files: 1,
        file_bytes: 512 * MIB,
        contents: Contents::Cold,
        patterns: &[
            Pattern {
                counts: false,
                ..RANDOM_READS
            },
            Pattern {
                read_percent: 0,
                ..RANDOM_READS
            },
        ],
    },
    conditions: AS_SHIPPED,
    baseline: Some(Baseline::ReadLock),
    beside_ganesha: false,
};
const MIXED: Workload = Workload {
    name: "mixed",
    about: "32 streams, a cached file each: random 8 KiB, 70% reads",
    unit: ("requests/s", 1.0),
    io: FileIo {
        files: 32,
        file_bytes: 2 * MIB,
        contents: Contents::Cached,
        patterns: &[Pattern {
            streams: 32,
            read_percent: 70,
            ..RANDOM_READS
        }],
    },
    conditions: AS_SHIPPED,
    baseline: Some(Baseline::OneQueue),
    beside_ganesha: true,
};
const LARGE_WRITE: Workload = Workload {
    name: "large-write",
    about: "8 streams, a file each: 1 MiB WRITEs, and a COMMIT after every 64 and at the end",
    unit: ("MiB/s", 1.0),
    io: FileIo {
        files: 8,
        file_bytes: 256 * MIB,
        contents: Contents::Empty,
        patterns: &[LARGE_WRITES],
    },
    conditions: AS_SHIPPED,
    baseline: None,
    beside_ganesha: true,
};

pub const WORKLOADS: &[Workload] = &[
    COMMIT,
    Workload {
        name: "commit-one-file",
        about: "The same, to 12 parts of one file",
        io: FileIo {
            files: 1,
            file_bytes: 12 * 64 * MIB,
            ..COMMIT.io
        },
        beside_ganesha: false,
        ..COMMIT
    },
    COLD,
    Workload {
        name: "cold-slow-disk",
        about: "The same, with 5 ms added to each uncached read of an nfs4d that is started",
        conditions: DataPath {
            read_latency_ms: Some(5),
            ..AS_SHIPPED
        },
        ..COLD
    },
    Workload {
        name: "cold-read-only",
        about: "The 8 readers alone",
        unit: ("reads/s", 1.0),
        io: FileIo {
            patterns: &[RANDOM_READS],
            ..COLD.io
        },
        ..COLD
    },
    Workload {
        name: "congestion",
        about: "8 streams, a file each: 128 KiB WRITEs; a 16 MiB watermark, and 10 ms added to each flush",
        unit: ("MiB/s", 1.0 / 8.0),
        io: FileIo {
            patterns: &[Pattern {
                block: 128 * KIB,
                commits: Commits::AtEnd,
                ..LARGE_WRITES
            }],
            ..LARGE_WRITE.io
        },
        // Only a disk that is slower than the writers lets them reach the watermarks.
        conditions: DataPath {
            flush_latency_ms: Some(10),
            dirty_high_mib: Some(16),
            ..AS_SHIPPED
        },
        baseline: Some(Baseline::Reject),
        beside_ganesha: false,
    },
    MIXED,
    Workload {
        name: "mixed-slow-disk",
        about: "The same with 128 streams, and 1 ms added to each read that needs a worker",
        io: FileIo {
            patterns: &[Pattern {
                streams: 128,
                ..MIXED.io.patterns[0]
            }],
            ..MIXED.io
        },
        conditions: DataPath {
            read_latency_ms: Some(1),
            ..AS_SHIPPED
        },
        beside_ganesha: false,
        ..MIXED
    },
    Workload {
        name: "large-read",
        about: "8 streams, a cached file each: 1 MiB READs",
        unit: ("MiB/s", 1.0),
        io: FileIo {
            files: 8,
            file_bytes: 32 * MIB,
            contents: Contents::Cached,
            patterns: &[Pattern {
                block: 1024 * KIB,
                random: false,
                ..RANDOM_READS
            }],
        },
        conditions: AS_SHIPPED,
        baseline: None,
        beside_ganesha: true,
    },
    LARGE_WRITE,
    Workload {
        name: "one-write",
        about: "One stream: 1 MiB WRITEs, and a COMMIT after every 64 and at the end",
        io: FileIo {
            files: 1,
            patterns: &[Pattern {
                streams: 1,
                ..LARGE_WRITES
            }],
            ..LARGE_WRITE.io
        },
        ..LARGE_WRITE
    },
];
