//! Tests that see the server as its clients and its operator do.

mod attributes;
mod command_line;
mod conformance;
mod congestion;
mod duplicate_requests;
mod entries;
mod export_options;
mod full_disk;
mod handles;
mod held_io;
mod held_open;
mod lookup;
mod malformed;
mod open;
mod power_cut;
mod read_write;
mod readdir;
mod restart;
mod seqids;
mod sessions;
mod shares;
mod slots;
mod spliced_reads;
