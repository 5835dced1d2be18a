//! Which group, and how to reach its etcd.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use nfs4_server::{check_authorities, check_certificate};

use crate::error::GroupError;

/// etcd closes a connection that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Settings {
    pub name: String,
    pub urls: Vec<String>,
    /// How long a server goes on without hearing from etcd.
    pub timeout: Duration,
    /// The certificate authorities. With them, TLS is used.
    pub authorities: Option<PathBuf>,
    pub certificate: Option<ClientCertificate>,
    pub login: Option<Login>,
}

pub struct ClientCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

pub struct Login {
    pub user: String,
    pub password_file: PathBuf,
}

impl Settings {
    /// Reads the files that the settings name.
    pub(super) fn connect_options(&self) -> Result<ConnectOptions, GroupError> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(self.timeout)
            .with_keep_alive(PING_INTERVAL, self.timeout)
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some(authorities) = &self.authorities {
            options = options.with_tls(self.tls(authorities)?);
        }
        if let Some(login) = &self.login {
            let text = read(&login.password_file)?;
            let password = text.lines().next().filter(|line| !line.is_empty());
            let password = password
                .ok_or_else(|| file_error(&login.password_file, "its first line is empty"))?;
            options = options.with_user(&login.user, password);
        }
        Ok(options)
    }

    fn tls(&self, authorities: &Path) -> Result<TlsOptions, GroupError> {
        // The library would find a bad file only as it connects, and would not name it.
        check_authorities(authorities)?;
        let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read(authorities)?));
        let Some(ClientCertificate { chain, key }) = &self.certificate else {
            return Ok(tls);
        };
        check_certificate(chain, key)?;
        Ok(tls.identity(Identity::from_pem(read(chain)?, read(key)?)))
    }
}

fn read(path: &Path) -> Result<String, GroupError> {
    fs::read_to_string(path).map_err(|error| file_error(path, error))
}

fn file_error(path: &Path, cause: impl Display) -> GroupError {
    GroupError::File(path.into(), cause.to_string())
}
