//! SECINFO (RFC 8881 section 18.29).

use bytes::Bytes;
use nfs4_export::NotAdmitted;
use nfs4_export::policy::{Flavor, Refusal};
use nfs4_gss::{KERBEROS_OID, Service};
use nfs4_wire::rpc::AuthFlavor;

use super::*;

impl Compound<'_> {
    pub(crate) async fn secinfo(&mut self, args: SecInfoArgs) -> Outcome {
        let current = self.current()?;
        if !current.needs_other_flavor {
            let file_type = self.disk.node(current).await?.file_type();
            require(file_type == FileType::Directory, Status::NOTDIR)?;
        }
        let found = self.find(&args.name).await;
        self.put_flavors_of(found)
    }

    /// A client with the wrong flavour gets the directory's flavours, and does not learn whether a
    /// name exists.
    pub(super) fn put_flavors_of(&mut self, found: Outcome<Node>) -> Outcome {
        let current = self.current()?;
        let handle = match found {
            Err(_) if current.needs_other_flavor => current.handle.clone(),
            found => found?.handle().clone(),
        };
        self.put_flavors(&handle)
    }

    pub(super) fn put_flavors(&mut self, handle: &Handle) -> Outcome {
        if let Err(cause @ NotAdmitted::Refused(Refusal::Undecided)) = self.sender.admit(handle) {
            return Err(self.sender.refuse(cause));
        }
        let flavors = self.exports.flavors(handle, self.sender.peer());
        let flavors: Vec<_> = flavors.into_iter().map(on_the_wire).collect();
        self.reply.put(&flavors);
        // RFC 8881 section 2.6.3.1.1.8.
        if self.minor() > 0 {
            self.handles.clear_current();
        }
        Ok(())
    }
}

fn on_the_wire(flavor: Flavor) -> SecurityFlavor {
    let service = match flavor {
        Flavor::None => return SecurityFlavor::Plain(AuthFlavor::NONE),
        Flavor::Sys => return SecurityFlavor::Plain(AuthFlavor::SYS),
        Flavor::Krb5 => Service::Authentication,
        Flavor::Krb5i => Service::Integrity,
        Flavor::Krb5p => Service::Privacy,
    };
    SecurityFlavor::Gss(GssMechanism {
        oid: Bytes::from_static(KERBEROS_OID),
        qop: 0,
        service: service as u32,
    })
}
