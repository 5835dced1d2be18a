//! A group's connection to etcd, and the names of its keys. Start at [`Group`].

mod group;
pub(crate) mod keys;
mod settings;

pub use group::Group;
pub use settings::{ClientCertificate, Login, Settings};
