mod contract;
#[cfg(feature = "etcd")]
mod etcd;
mod record_file;
