//! GETATTR (RFC 8881 section 18.7).

use std::path::PathBuf;

use nfs4_export::Attributes;
use nfs4_export::acl::Ace;

use super::*;
use crate::nfs4::attributes::{AttributeSource, FsAttributes};

/// Everything that is fetched to encode one file's attributes.
pub(super) struct FetchedAttributes {
    node: Node,
    file: Attributes,
    file_system: FsAttributes,
    acl: Option<Vec<Ace>>,
    fs_root: Option<PathBuf>,
}

impl Compound<'_> {
    pub(crate) async fn getattr(&mut self, args: GetAttrArgs) -> Outcome {
        if let Some(absent) = self.current()?.absent() {
            let expects_absence = attributes::asks_for_location(args.request, self.minor());
            require(expects_absence, Status::MOVED)?;
            let available = attributes::of_absent(absent, args.request, Status::OK);
            self.reply.put(&available);
            return Ok(());
        }
        let wanted = attributes::readable(args.request, self.minor())?;
        let mut it = match self.fetch_attributes(wanted).await {
            Err(failure) if self.operations.can_skip_file(&failure) => {
                self.reply.put(&Fattr::default());
                return Ok(());
            }
            examined => examined?,
        };
        if it.node.file_type() == FileType::Directory && wanted.contains(attr::CHANGE) {
            it.file.change = self.change_at_grant().unwrap_or(it.file.change);
            self.note_seen(it.node.key(), it.file.change);
        }
        let mut reply = std::mem::take(&mut *self.reply);
        self.source_of(&it).encode(wanted, &mut reply);
        *self.reply = reply;
        Ok(())
    }

    pub(super) async fn fetch_attributes(&self, wanted: Bitmap) -> Outcome<FetchedAttributes> {
        let current = self.current()?;
        let node = self.disk.node(current).await?;
        let file_system = self.fs_attributes(wanted, &node).await?;
        let delegated = self.delegated_attributes();
        let mut holders_size = None;
        if delegated.may_have_holder(wanted, node.key().inode) {
            holders_size = Box::pin(delegated.query_holder(&node)).await?;
        }
        let recent = self.disk.recent_status();
        let stat = |wait| self.exports.attributes_with(&node, recent, wait);
        let mut file = self.disk.call(current, stat).await?;
        file.size = holders_size.unwrap_or(file.size);
        let (handle, mut acl, mut fs_root) = (node.handle(), None, None);
        // The ACL is read after the change attribute, so that no client caches an old one as new.
        if wanted.contains(attr::ACL) {
            let may_wait = self.disk.move_to(handle).await;
            acl = self.exports.acl(&node, may_wait)?;
        }
        if wanted.contains(attr::FS_LOCATIONS) {
            let (peer, may_wait) = (self.sender.peer(), self.disk.move_to(handle).await);
            fs_root = Some(self.exports.file_system_root(peer, handle, may_wait)?);
        }
        Ok(FetchedAttributes {
            node,
            file,
            file_system,
            acl,
            fs_root,
        })
    }

    pub(super) async fn fs_attributes(&self, wanted: Bitmap, node: &Node) -> Outcome<FsAttributes> {
        if !wanted.intersects(FsAttributes::ATTRIBUTES) {
            return Ok(FsAttributes::default());
        }
        let may_wait = self.disk.move_to(node.handle()).await;
        Ok(FsAttributes::fetch(self.exports, node, wanted, may_wait)?)
    }

    pub(super) fn source_of<'f>(&'f self, it: &'f FetchedAttributes) -> AttributeSource<'f> {
        AttributeSource {
            fs_root: it.fs_root.as_deref(),
            ..self.attribute_source(&it.node, &it.file, &it.file_system, it.acl.as_deref())
        }
    }

    pub(super) fn attribute_source<'f>(
        &'f self,
        node: &'f Node,
        file: &'f Attributes,
        file_system: &'f FsAttributes,
        acl: Option<&'f [Ace]>,
    ) -> AttributeSource<'f> {
        AttributeSource {
            minor: self.minor(),
            idmap: &self.idmap,
            delegated_timestamps: self.service.settings.delegated_timestamps,
            payload_bytes: self.service.settings.limits.payload_bytes(),
            lease_seconds: self.state.config().lease.as_secs() as u32,
            file,
            limits: self.exports.limits(node),
            handle: Some(node.handle()),
            file_system,
            acl,
            fs_root: None,
        }
    }
}
