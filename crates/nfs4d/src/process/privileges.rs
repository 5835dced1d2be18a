//! Giving up the privileges that serving files does not need, and keeping the rest in an upgrade.

use std::sync::LazyLock;

use rustix::io::Result;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::program;

/// To act as a caller, to do for a caller who is root what root may do to files, to open files by
/// handle, and to take leases.
const NEEDED: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::LEASE);

/// How the process came by its capabilities. The program's file cannot tell, since its owner can take
/// them off it at any time.
static AT_START: LazyLock<Origin> = LazyLock::new(|| {
    let held = permitted().unwrap_or(CapabilitySet::all());
    let is_ambient = |&it: &CapabilitySet| thread::capability_is_in_ambient_set(it) == Ok(true);
    let each = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    let ambient: CapabilitySet = each.filter(is_ambient).collect();
    let is_file = !rustix::process::getuid().is_root() && ambient != held;
    Origin { ambient, is_file }
});

struct Origin {
    ambient: CapabilitySet,
    is_file: bool,
}

/// Call it after binding ports and before starting threads, since capabilities are per thread.
pub fn drop_unneeded() -> Result<()> {
    LazyLock::force(&AT_START);
    let held = thread::capabilities(None)?;
    // The kernel refuses to execute a file whose capabilities the bounding set lacks, so no upgrade
    // would work. `no_new_privs` keeps them from being regained in any case.
    if held.effective.contains(CapabilitySet::SETPCAP)
        && !program::has_file_capabilities(program::RUNNING)
    {
        for bit in 0..u64::BITS {
            let capability = CapabilitySet::from_bits_retain(1 << bit);
            if !NEEDED.contains(capability)
                && thread::capability_is_in_bounding_set(capability) == Ok(true)
            {
                thread::remove_capability_from_bounding_set(capability)?;
            }
        }
    }
    thread::set_no_new_privs(true)?;
    let kept = CapabilitySets {
        effective: held.effective & NEEDED,
        permitted: held.permitted & NEEDED,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, kept)
}

pub fn permitted() -> Result<CapabilitySet> {
    Ok(thread::capabilities(None)?.permitted)
}

/// Whether the capabilities were given to the program's file, and not to its user. No other program
/// may then get them.
pub fn come_from_file() -> bool {
    AT_START.is_file
}

/// Lets a program that this thread executes have those of its capabilities that were ambient at the
/// start. Root needs none of that. An upgrade's check finds out if this has failed.
pub fn keep_across_exec() {
    let Ok(mut held) = thread::capabilities(None) else {
        return;
    };
    held.inheritable = held.permitted & NEEDED & AT_START.ambient;
    if thread::set_capabilities(None, held).is_ok() {
        for capability in held.inheritable {
            let _ = thread::configure_capability_in_ambient_set(capability, true);
        }
    }
}
