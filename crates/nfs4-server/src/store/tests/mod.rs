mod contract;
mod record_file;
