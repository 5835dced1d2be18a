//! Giving up the privileges that serving files does not need.

use rustix::io::Result;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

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

/// Call it after binding ports and before starting threads, since capabilities are per thread.
pub fn drop_unneeded() -> Result<()> {
    let held = thread::capabilities(None)?;
    if held.effective.contains(CapabilitySet::SETPCAP) {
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
