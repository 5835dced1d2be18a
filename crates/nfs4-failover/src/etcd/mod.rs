//! A group's connection to etcd, and the names of its keys. Start at [`Group`], whose one mutex
//! guards only the last error.

mod group;
pub(crate) mod keys;
mod settings;

use std::io;

use tokio::runtime::{Builder, Runtime};

pub use group::Group;
pub use settings::{ClientCertificate, Login, Settings};

/// A runtime with one thread, for a [`Group`].
pub fn runtime() -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("etcd");
    builder.enable_all().build()
}
