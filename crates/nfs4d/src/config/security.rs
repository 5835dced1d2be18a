//! The settings for TLS and Kerberos.

use std::os::unix::process::CommandExt;
use std::path::absolute;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, bail};
use nfs4_server::TlsFiles;

use crate::arguments::Serve;
use crate::process::program;

/// A credential cache in memory, so that 4.0 callbacks use the server's tickets, not its user's.
const PRIVATE_CCACHE: &str = "MEMORY:nfs4d";

pub fn tls_files(arguments: &Serve) -> anyhow::Result<Option<TlsFiles>> {
    let (Some(certificates), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) else {
        return Ok(None);
    };
    let authorities = arguments.tls_ca.as_ref().map(absolute).transpose()?;
    Ok(Some(TlsFiles {
        certificates: absolute(certificates)?,
        key: absolute(key)?,
        authorities,
        revocation_lists: arguments.tls_crl.as_ref().map(absolute).transpose()?,
    }))
}

/// GSSAPI takes its keytabs from the environment, which a running program cannot safely change. So
/// the program executes itself again with the right environment.
pub fn reexec_with_keytab(arguments: &Serve) -> anyhow::Result<()> {
    if !cfg!(feature = "kerberos") && arguments.keytab.is_some() {
        bail!("--keytab: this build lacks Kerberos; build it with `--features kerberos`");
    }
    let is_done = env::var_os("KRB5CCNAME").is_some_and(|name| name == PRIVATE_CCACHE);
    if !cfg!(feature = "kerberos") || is_done {
        return Ok(());
    }
    let keytab = match &arguments.keytab {
        Some(path) => {
            fs::File::open(path)
                .with_context(|| format!("cannot read the keytab {}", path.display()))?;
            absolute(path)?.into()
        }
        None => env::var_os("KRB5_KTNAME").unwrap_or_else(|| "/etc/krb5.keytab".into()),
    };
    // The process takes its name from this path, and an upgrade looks there for the new program.
    // It leads elsewhere when a failed upgrade goes back.
    let program = program::installed_path().ok();
    let program = program.filter(|path| program::is_running(path));
    let error = Command::new(program.unwrap_or_else(|| program::RUNNING.into()))
        .args(env::args_os().skip(1))
        .env("KRB5CCNAME", PRIVATE_CCACHE)
        .env("KRB5_KTNAME", &keytab)
        .env("KRB5_CLIENT_KTNAME", &keytab)
        .exec();
    Err(error).context("cannot start again")
}

/// The domain that Linux's id mapper would choose on this machine.
pub fn default_domain() -> String {
    let configured = fs::read_to_string("/etc/idmapd.conf").unwrap_or_default();
    let settings = configured.lines().filter_map(|line| line.split_once('='));
    let mut domains = settings
        .filter(|(key, _)| key.trim().eq_ignore_ascii_case("domain"))
        .map(|(_, domain)| domain.trim());
    let domain = domains.next().map(String::from).or_else(dns_domain);
    domain.unwrap_or_else(|| "localdomain".into())
}

/// From the host name or `/etc/hosts`, because a DNS query could delay the start.
fn dns_domain() -> Option<String> {
    let host = nix::unistd::gethostname().ok()?.into_string().ok()?;
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    let entries = hosts.lines().map(|line| {
        let entry = line.split('#').next().unwrap_or_default();
        entry.split_whitespace().skip(1)
    });
    let mut own = entries
        .filter(|names| names.clone().any(|name| name == host))
        .filter_map(|mut names| names.next());
    let (_, domain) = host
        .split_once('.')
        .or_else(|| own.next()?.split_once('.'))?;
    Some(domain.into())
}
