//! TLS, Kerberos, and the rights that a caller has.

mod containment;
pub mod flavors;
#[cfg(feature = "kerberos")]
mod kerberos;
mod tls;
mod unprivileged_server;
