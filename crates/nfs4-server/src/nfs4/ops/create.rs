//! CREATE, which makes anything but a regular file (RFC 8881 section 18.4).

use nfs4_export::{Device, EntryName, NewFile};

use super::*;

impl Compound<'_> {
    pub(crate) async fn create(&mut self, args: CreateArgs) -> Outcome {
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        let device = |device: &nfs4_wire::Device| Device {
            major: device.major,
            minor: device.minor,
        };
        let file = match &args.kind {
            CreateKind::Directory => NewFile::Directory,
            CreateKind::Symlink(text) => NewFile::Symlink(text),
            CreateKind::Block(number) => NewFile::BlockDevice(device(number)),
            CreateKind::Character(number) => NewFile::CharacterDevice(device(number)),
            CreateKind::Socket => NewFile::Socket,
            CreateKind::Fifo => NewFile::Fifo,
            CreateKind::Other(_) => return Err(Status::BADTYPE.into()),
        };
        let name = Name::new(&args.name)?;
        let new = attributes::decode(&args.attrs, self.minor(), &self.idmap)?;
        let exports = self.exports;
        let changing = self.begin_directory_change(&directory, Precondition::Lacks(name), may_wait);
        let changing = changing.await?;
        let (entry, observer) = (EntryName::new(&directory, name), self.name_observer());
        let created = exports.create(caller, entry, file, &new, observer, may_wait)?;
        self.end_directory_change(changing, created.directory_change.after);
        self.disk.recent_status().replace(created.status);
        created.flush.await?;
        self.reply.put(&CreateResult {
            change_info: change_info(created.directory_change),
            attrs_set: attributes::applied_bitmap(created.applied, args.attrs.bitmap),
        });
        self.handles.set_current_node(created.node);
        Ok(())
    }
}
