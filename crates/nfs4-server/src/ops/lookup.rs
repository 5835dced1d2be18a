//! LOOKUP, LOOKUPP, READLINK, SECINFO and SECINFO_NO_NAME.

use nfs4_export::{FileType, Name, Node};
use nfs4_wire::rpc::AuthFlavor;
use nfs4_wire::{LookupArgs, SecInfoArgs, SecInfoNoNameArgs, SecInfoStyle, SecurityFlavor, Status};

use crate::compound::{Compound, Outcome};

impl Compound<'_> {
    /// Finds an entry of the current directory.
    pub(crate) async fn find(&self, name: &[u8]) -> Outcome<Node> {
        let current = self.current()?;
        let (directory, name) = (self.node(current).await?, Name::new(name)?);
        self.attempt(current, |wait| {
            self.exports.lookup(&current.caller, &directory, name, wait)
        })
        .await
    }

    pub(crate) async fn lookup(&mut self, args: LookupArgs) -> Outcome {
        let node = self.find(&args.name).await?;
        self.cross_to(node)
    }

    pub(crate) async fn lookupp(&mut self) -> Outcome {
        let (caller, directory) = self.current_on_worker().await?;
        let parent = self.exports.parent(caller, &directory)?;
        self.cross_to(parent)
    }

    pub(crate) async fn readlink(&mut self) -> Outcome {
        let (_, link) = self.current_on_worker().await?;
        self.reply.put_opaque(&self.exports.readlink(&link)?);
        Ok(())
    }

    pub(crate) async fn secinfo(&mut self, args: SecInfoArgs) -> Outcome {
        if self.node(self.current()?).await?.file_type() != FileType::Directory {
            return Err(Status::NOTDIR.into());
        }
        self.find(&args.name).await?;
        self.put_flavors();
        Ok(())
    }

    pub(crate) async fn secinfo_no_name(&mut self, args: SecInfoNoNameArgs) -> Outcome {
        self.current()?;
        match args.style {
            SecInfoStyle::CURRENT_FH => {}
            SecInfoStyle::PARENT => self.lookupp().await?,
            _ => return Err(Status::INVAL.into()),
        }
        self.put_flavors();
        Ok(())
    }

    fn put_flavors(&mut self) {
        self.reply
            .put(&[AuthFlavor::SYS, AuthFlavor::NONE].map(SecurityFlavor::Plain)[..]);
        // RFC 8881 section 2.6.3.1.1.8.
        if self.minor() > 0 {
            self.current = None;
        }
    }
}
