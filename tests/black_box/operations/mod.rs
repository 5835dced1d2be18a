//! The results and errors of each operation on files and directories.

mod acls;
mod attributes;
mod compound;
mod conformance;
mod copy;
mod lookup;
mod open;
mod read_write;
mod readdir;
mod rename;
mod sparse_files;
mod spliced_reads;
mod xattrs;
