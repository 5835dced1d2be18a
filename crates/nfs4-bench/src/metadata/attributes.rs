//! The attributes that the Linux client asks for, and a cheap check of them.

use anyhow::{Result, ensure};
use nfs4_wire::{Bitmap, Fattr, FileHandle, FileType, Fsid, Reader, Status, attr};

/// For `stat`, and after OPEN.
pub(super) const STAT: Bitmap = Bitmap::of(&[
    attr::TYPE,
    attr::CHANGE,
    attr::SIZE,
    attr::FSID,
    attr::FILEID,
    attr::MODE,
    attr::NUMLINKS,
    attr::OWNER,
    attr::OWNER_GROUP,
    attr::RAWDEV,
    attr::SPACE_USED,
    attr::TIME_ACCESS,
    attr::TIME_METADATA,
    attr::TIME_MODIFY,
    attr::MOUNTED_ON_FILEID,
]);

/// For each entry in `ls -l`.
pub(super) const LONG_LISTING: Bitmap = STAT.with(attr::RDATTR_ERROR).with(attr::FILEHANDLE);

/// Checks that the reply has every attribute in `asked`, and describes the empty file `inode`.
/// Decoding stops at the file id, to spare the cores that the client shares with the server.
pub(super) fn check(got: &Fattr, asked: Bitmap, inode: u64) -> Result<()> {
    // A server may leave out the error of an entry that has none.
    let needed = asked - Bitmap::of(&[attr::RDATTR_ERROR]);
    ensure!(
        got.bitmap == asked || got.bitmap == needed,
        "asked for the attributes {asked:?}, and got {:?}",
        got.bitmap
    );
    let mut values = Reader::new(got.values.clone());
    let file_type: FileType = values.get()?;
    let _change: u64 = values.get()?;
    let size: u64 = values.get()?;
    let _: Fsid = values.get()?;
    if got.bitmap.contains(attr::RDATTR_ERROR) {
        let status: Status = values.get()?;
        ensure!(status.is_ok(), "an entry has the error {status}");
    }
    if got.bitmap.contains(attr::FILEHANDLE) {
        ensure!(!values.get::<FileHandle>()?.is_empty(), "a handle is empty");
    }
    let file_id: u64 = values.get()?;
    ensure!(
        (file_type, size, file_id) == (FileType::REGULAR, 0, inode),
        "the empty file {inode} is given type {file_type:?}, size {size} and id {file_id}"
    );
    Ok(())
}
