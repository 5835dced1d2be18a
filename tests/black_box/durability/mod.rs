//! Answered changes survive a crash, a power cut, a full disk and a failed flush.

pub mod crashes;
mod failed_flush;
mod full_disk;
mod power_cut;
