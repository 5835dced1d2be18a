//! The results and errors of each operation on files and directories.

mod acls;
mod attributes;
mod compound;
mod copy;
mod create;
mod current_handle;
mod directory_changes;
mod during_a_request;
mod file_system_attributes;
mod link;
mod lookup;
mod open;
mod owner_attributes;
mod read_write;
mod readdir;
mod readlink;
mod remove;
mod rename;
mod secinfo;
mod sparse_files;
mod spliced_reads;
mod umask;
mod xattrs;
