//! The floor: the system calls that a row cannot do without, made locally.

use std::fs::{self, File};
use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{AtFlags, FcntlArg, OFlag, fcntl, openat};
use nix::libc;
use nix::sys::stat::{Mode, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};

use super::stopwatch::Stopwatch;
use super::tree::{self, Home};
use super::{Round, Row, Setup};
use crate::opentest::Plan;
use crate::servers::nfs4d::Durability;

/// Enough that reading the clock between sweeps costs nothing.
const LOCKS_PER_SWEEP: u64 = 16;

pub(super) fn measure(row: Row, export: &Path, setup: &Setup) -> Result<Round> {
    let plan = row.plan(setup);
    let syncs = row.durability() == Durability::Sync;
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    // Threads that wait for the journal at once share its commits.
    let changing_threads = if syncs { plan.children as usize } else { cores };
    let mut round = Round::default();
    let mut endless = |threads, sweep: &Sweep| {
        time(
            &places(export, plan)?,
            threads,
            setup.length,
            sweep,
            &mut round,
        )
    };
    match row {
        Row::OpenClose | Row::OneOwner => endless(cores, &open_and_close)?,
        Row::Getattr => endless(cores, &stat)?,
        Row::Readdir => endless(1, &list)?,
        Row::Lock => {
            let mut places = places(export, plan)?;
            for place in &mut places {
                let path = place.home.path.join(&place.home.files[0].name);
                place.opened = File::options().write(true).open(path)?;
            }
            time(&places, cores, setup.length, &lock_and_unlock, &mut round)?;
        }
        Row::OpentestAsync | Row::OpentestSync | Row::OpentestMutex => {
            let sweep = move |place: &Place| create(place, plan.files, syncs);
            while setup.wants_another_pass(&round) {
                let places = places(export, Plan { files: 0, ..plan })?;
                time(
                    &places,
                    changing_threads,
                    Duration::ZERO,
                    &sweep,
                    &mut round,
                )?;
                tree::clear(export)?;
            }
        }
        Row::RemoveAsync | Row::RemoveSync => {
            let sweep = move |place: &Place| remove(place, syncs);
            while setup.wants_another_pass(&round) {
                time(
                    &places(export, plan)?,
                    changing_threads,
                    Duration::ZERO,
                    &sweep,
                    &mut round,
                )?;
            }
        }
    }
    Ok(round)
}

struct Place {
    home: Home,
    /// The directory, or the file to lock.
    opened: File,
}

/// Goes once through an owner's files, and returns the number of operations.
type Sweep = dyn Fn(&Place) -> Result<u64> + Sync;

fn places(export: &Path, plan: Plan) -> Result<Vec<Place>> {
    let open = |home: Home| {
        let opened = File::open(&home.path)?;
        Ok(Place { home, opened })
    };
    tree::plant(export, plan)?.into_iter().map(open).collect()
}

/// Sweeps every place once, and then again until `length` has passed.
fn time(
    places: &[Place],
    threads: usize,
    length: Duration,
    sweep: &Sweep,
    round: &mut Round,
) -> Result<()> {
    let stopwatch = Stopwatch::start(None)?;
    let deadline = Instant::now() + length;
    let work = |share: &[Place]| {
        let mut operations = 0;
        while operations == 0 || Instant::now() < deadline {
            operations += share.iter().map(sweep).sum::<Result<u64>>()?;
        }
        anyhow::Ok(operations)
    };
    round.operations += thread::scope(|scope| {
        let shares = places.chunks(places.len().div_ceil(threads));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().expect("a sweep does not panic"))
            .sum::<Result<u64>>()
    })?;
    stopwatch.stop(round)
}

fn open_and_close(place: &Place) -> Result<u64> {
    for file in &place.home.files {
        fstat(openat(
            &place.opened,
            &*file.name,
            OFlag::O_RDONLY,
            Mode::empty(),
        )?)?;
    }
    Ok(place.home.files.len() as u64)
}

fn stat(place: &Place) -> Result<u64> {
    for file in &place.home.files {
        fstatat(&place.opened, &*file.name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    }
    Ok(place.home.files.len() as u64)
}

fn list(place: &Place) -> Result<u64> {
    let mut entries = 0;
    for entry in fs::read_dir(&place.home.path)? {
        entries += entry?.metadata()?.nlink();
    }
    ensure!(
        entries == place.home.files.len() as u64,
        "the listing is incomplete"
    );
    Ok(entries)
}

fn lock_and_unlock(place: &Place) -> Result<u64> {
    for _ in 0..LOCKS_PER_SWEEP {
        for lock_type in [libc::F_WRLCK, libc::F_UNLCK] {
            let range = libc::flock {
                l_type: lock_type as _,
                l_whence: libc::SEEK_SET as _,
                l_start: 0,
                l_len: 1,
                l_pid: 0,
            };
            fcntl(&place.opened, FcntlArg::F_OFD_SETLK(&range))?;
        }
    }
    Ok(LOCKS_PER_SWEEP)
}

fn create(place: &Place, files: u32, syncs: bool) -> Result<u64> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    for index in 0..files {
        let file = openat(
            &place.opened,
            &*tree::file_name(index),
            flags,
            Mode::from_bits_truncate(0o644),
        )?;
        if syncs {
            // On ext4 this commits the new name too.
            fsync(&file)?;
        }
        fstat(&file)?;
    }
    Ok(files.into())
}

fn remove(place: &Place, syncs: bool) -> Result<u64> {
    for file in &place.home.files {
        unlinkat(&place.opened, &*file.name, UnlinkatFlags::NoRemoveDir)?;
        if syncs {
            fsync(&place.opened)?;
        }
    }
    Ok(place.home.files.len() as u64)
}
