//! The system calls that a row needs, made locally with no server. The output calls this `floor`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{AtFlags, FcntlArg, OFlag, fcntl, openat};
use nix::libc;
use nix::sys::stat::{Mode, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};

use super::directories::{self, OwnerDirectory};
use super::row::Work;
use super::stopwatch::{Stopwatch, Watched};
use super::{Round, Row, Setup};
use crate::opentest::{Plan, file_name};
use crate::servers::nfs4d::Durability;

/// Enough that reading the clock between sweeps costs nothing.
const LOCKS_PER_SWEEP: u64 = 16;

pub(super) fn measure(row: Row, export: &Path, setup: &Setup) -> Result<Round> {
    let plan = row.plan(setup);
    let syncs = row.durability() == Durability::Sync;
    let cores = thread::available_parallelism().map_or(1, std::num::NonZero::get);
    // Threads that wait for the journal at once share its commits.
    let changing_threads = if syncs { plan.children as usize } else { cores };
    let mut round = Round::default();
    let mut repeat =
        |owners: Vec<Owner>, sweep: &Sweep| time(&owners, cores, setup.length, sweep, &mut round);
    let once = |owners: Vec<Owner>, sweep: &Sweep, round: &mut Round| {
        time(&owners, changing_threads, Duration::ZERO, sweep, round)
    };
    match row.work() {
        Work::Open => repeat(owners(export, plan)?, &open_and_close)?,
        Work::Getattr => repeat(owners(export, plan)?, &stat)?,
        Work::List => repeat(owners(export, plan)?, &list)?,
        Work::ListOnce => once(owners(export, plan)?, &list, &mut round)?,
        Work::Lock => {
            let mut owners = owners(export, plan)?;
            for owner in &mut owners {
                let path = owner.local.path.join(&owner.local.files[0].name);
                owner.opened = File::options().write(true).open(path)?;
            }
            repeat(owners, &lock_and_unlock)?;
        }
        Work::Create => {
            let sweep = move |owner: &Owner| create(owner, plan.files, syncs);
            let empty = Plan { files: 0, ..plan };
            while setup.wants_another_pass(&round) {
                let mut owners = owners(export, empty)?;
                if plan.same_dir {
                    let shared = owners[0].local.path.clone();
                    for owner in &mut owners {
                        owner.opened = File::open(&shared)?;
                    }
                }
                once(owners, &sweep, &mut round)?;
                directories::clear(export)?;
            }
        }
        Work::Remove => {
            let sweep = move |owner: &Owner| remove(owner, syncs);
            while setup.wants_another_pass(&round) {
                once(owners(export, plan)?, &sweep, &mut round)?;
            }
        }
    }
    Ok(round)
}

struct Owner {
    index: u32,
    local: OwnerDirectory,
    /// The directory, or the file to lock.
    opened: File,
}

/// Goes once through an owner's files, and returns the number of operations.
type Sweep = dyn Fn(&Owner) -> Result<u64> + Sync;

fn owners(export: &Path, plan: Plan) -> Result<Vec<Owner>> {
    let open = |(index, local): (u32, OwnerDirectory)| {
        let opened = File::open(&local.path)?;
        Ok(Owner {
            index,
            local,
            opened,
        })
    };
    let made = directories::make_all(export, plan)?;
    (0..).zip(made).map(open).collect()
}

/// Sweeps each owner's files once, and then again until `length` has passed.
fn time(
    owners: &[Owner],
    threads: usize,
    length: Duration,
    sweep: &Sweep,
    round: &mut Round,
) -> Result<()> {
    let stopwatch = Stopwatch::start(Watched::Nothing)?;
    let deadline = Instant::now() + length;
    let work = |share: &[Owner]| {
        let mut operations = 0;
        while operations == 0 || Instant::now() < deadline {
            operations += share.iter().map(sweep).sum::<Result<u64>>()?;
        }
        anyhow::Ok(operations)
    };
    round.operations += thread::scope(|scope| {
        let shares = owners.chunks(owners.len().div_ceil(threads));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        let join = |it: ScopedJoinHandle<_>| it.join().expect("a sweep does not panic");
        workers.into_iter().map(join).sum::<Result<u64>>()
    })?;
    stopwatch.stop(round)
}

fn open_and_close(owner: &Owner) -> Result<u64> {
    for file in &owner.local.files {
        let opened = openat(&owner.opened, &*file.name, OFlag::O_RDONLY, Mode::empty())?;
        fstat(opened)?;
    }
    Ok(owner.local.files.len() as u64)
}

fn stat(owner: &Owner) -> Result<u64> {
    for file in &owner.local.files {
        fstatat(&owner.opened, &*file.name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    }
    Ok(owner.local.files.len() as u64)
}

fn list(owner: &Owner) -> Result<u64> {
    let mut entries = 0;
    for entry in fs::read_dir(&owner.local.path)? {
        entries += entry?.metadata()?.nlink();
    }
    let files = owner.local.files.len() as u64;
    ensure!(entries == files, "the listing is incomplete");
    Ok(entries)
}

fn lock_and_unlock(owner: &Owner) -> Result<u64> {
    for _ in 0..LOCKS_PER_SWEEP {
        for lock_type in [libc::F_WRLCK, libc::F_UNLCK] {
            let range = libc::flock {
                l_type: lock_type as _,
                l_whence: libc::SEEK_SET as _,
                l_start: 0,
                l_len: 1,
                l_pid: 0,
            };
            fcntl(&owner.opened, FcntlArg::F_OFD_SETLK(&range))?;
        }
    }
    Ok(LOCKS_PER_SWEEP)
}

fn create(owner: &Owner, files: u32, syncs: bool) -> Result<u64> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    let mode = Mode::from_bits_truncate(0o644);
    for index in 0..files {
        let name = file_name(owner.index, index);
        let file = openat(&owner.opened, &*name, flags, mode)?;
        if syncs {
            // On ext4 this commits the new name too.
            fsync(&file)?;
        }
        fstat(&file)?;
    }
    Ok(files.into())
}

fn remove(owner: &Owner, syncs: bool) -> Result<u64> {
    for file in &owner.local.files {
        unlinkat(&owner.opened, &*file.name, UnlinkatFlags::NoRemoveDir)?;
        if syncs {
            fsync(&owner.opened)?;
        }
    }
    Ok(owner.local.files.len() as u64)
}
