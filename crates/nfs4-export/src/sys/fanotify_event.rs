//! The events of a fanotify group that reports file handles.

use super::KernelHandle;
use libc::{fanotify_event_info_fid as Fid, fanotify_event_metadata as Metadata};
use std::mem::offset_of;

pub(crate) struct FanotifyEvent<'a>(&'a [u8]);

fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    let word = bytes.get(offset..)?.first_chunk()?;
    Some(u32::from_ne_bytes(*word))
}

impl<'a> FanotifyEvent<'a> {
    /// The events that one `read` has given.
    pub(crate) fn all_in(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let length = word_at(bytes, offset_of!(Metadata, event_len))?;
            bytes.split_off(..length as usize).map(Self)
        })
    }

    /// Whether another process caused it. The event that reports an overflow names no process,
    /// and so counts as local.
    pub(crate) fn is_local(&self) -> bool {
        word_at(self.0, offset_of!(Metadata, pid)) != Some(std::process::id())
    }

    /// The file that has changed. For a change of an entry, this is its directory.
    pub(crate) fn handle(&self) -> Option<KernelHandle> {
        let handle = (self.0).get(size_of::<Metadata>() + offset_of!(Fid, handle)..)?;
        let (length, kind) = (word_at(handle, 0)? as usize, word_at(handle, 4)?);
        let bytes = handle.get(8..)?.get(..length)?;
        (length <= KernelHandle::MAX_LEN).then(|| KernelHandle::new(kind as _, bytes))
    }
}
