//! What the mount table says of a file's mount.

use rustix::fs::Statx;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Default)]
pub(crate) struct MountInfo {
    /// The directory of the file system that is mounted.
    pub(crate) root: PathBuf,
    pub(crate) point: PathBuf,
    /// Such as `vfat` or `fuse.mergerfs`.
    pub(crate) type_name: String,
    pub(crate) source: PathBuf,
    /// This field and the following ones are for overlayfs.
    pub(crate) upper_layer: Option<PathBuf>,
    pub(crate) lower_layers: usize,
    pub(crate) has_xino: bool,
}

impl MountInfo {
    /// Empty for a mount that is not in the table, such as one outside a `chroot`.
    pub(crate) fn of(file: &Statx) -> io::Result<Self> {
        let table = std::fs::read("/proc/thread-self/mountinfo")?;
        let start = format!("{} ", file.stx_mnt_id);
        let mut lines = table.split(|&byte| byte == b'\n');
        let line = lines.find(|line| line.starts_with(start.as_bytes()));
        Ok(line.and_then(Self::parse).unwrap_or_default())
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let (root, point) = (fields.nth(3)?, fields.next()?);
        let mut fields = fields.skip_while(|field| field != b"-");
        let (type_name, source) = (fields.nth(1)?, fields.next()?);
        let options = fields.next()?.split(|&byte| byte == b',');
        let values =
            |name: &'static [u8]| options.clone().filter_map(move |it| it.strip_prefix(name));
        Some(Self {
            root: unescape_path(root),
            point: unescape_path(point),
            type_name: String::from_utf8_lossy(type_name).into(),
            source: unescape_path(source),
            upper_layer: values(b"upperdir=").next().map(unescape_path),
            lower_layers: values(b"lowerdir")
                .flat_map(|it| it.split(|&byte| byte == b':'))
                .count(),
            has_xino: values(b"xino=").any(|it| it != b"off"),
        })
    }
}

/// The kernel writes white space and backslashes as three octal digits.
pub(crate) fn unescape_path(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let (byte, rest) = octal_escape(field).unwrap_or((first, rest));
        bytes.push(byte);
        field = rest;
    }
    std::ffi::OsStr::from_bytes(&bytes).into()
}

/// Reads a backslash and three octal digits, and gives what follows them.
pub(crate) fn octal_escape(text: &[u8]) -> Option<(u8, &[u8])> {
    let (digits, rest) = text.strip_prefix(b"\\")?.split_first_chunk()?;
    let [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7'] = *digits else {
        return None;
    };
    Some(((a & 7) << 6 | (b & 7) << 3 | c & 7, rest))
}
