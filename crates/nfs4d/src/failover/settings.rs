//! From the arguments to the settings of a failover group.

use std::time::Duration;

use anyhow::{Context, ensure};
use nfs4_failover::{ClientCertificate, Group, Login, Settings};
use nfs4_server::Escaped;

use crate::arguments::Etcd;

/// Reads the files that the arguments name, and does not connect yet.
pub fn group(arguments: &Etcd) -> anyhow::Result<Group> {
    let is_encrypted = |url: &String| url.starts_with("https://");
    match arguments.etcd_ca {
        Some(_) => ensure!(
            arguments.etcd.iter().all(is_encrypted),
            "with --etcd-ca, each URL of --etcd must begin with https://"
        ),
        None => ensure!(
            !arguments.etcd.iter().any(is_encrypted),
            "an https URL in --etcd needs --etcd-ca"
        ),
    }
    let certificate = arguments.etcd_cert.clone().zip(arguments.etcd_key.clone());
    let login = (arguments.etcd_user.clone()).zip(arguments.etcd_password_file.clone());
    Ok(Group::new(&Settings {
        name: arguments.group.clone().context("give --etcd and --group")?,
        urls: arguments.etcd.clone(),
        timeout: Duration::from_secs(arguments.etcd_timeout.into()),
        authorities: arguments.etcd_ca.clone(),
        certificate: certificate.map(|(chain, key)| ClientCertificate { chain, key }),
        login: login.map(|(user, password_file)| Login {
            user,
            password_file,
        }),
    })?)
}

/// This machine's name in the group.
pub fn host() -> anyhow::Result<String> {
    let name = nix::unistd::gethostname().context("cannot get the host name")?;
    Ok(Escaped(name.as_encoded_bytes()).to_string())
}
