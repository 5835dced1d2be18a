//! READDIR.

use std::ops::ControlFlow;

use nfs4_export::{Entry, Error, Node, Usage};
use nfs4_wire::{Bitmap, ReadDirArgs, Status, Verifier, Writer, attr};

use crate::attributes::{self, Facts};
use crate::compound::{Compound, Failure, Outcome};
use crate::limits;

/// Cookies stay valid for as long as the directory exists, so there is nothing to verify.
const VERIFIER: Verifier = [0; 8];
/// The end of the list, and the `eof` flag.
const TRAILER_BYTES: usize = 8;
/// What can be told of an entry without looking at its file.
const IN_DIRECTORY: Bitmap = Bitmap::of(&[attr::RDATTR_ERROR, attr::MOUNTED_ON_FILEID]);

impl Compound<'_> {
    pub(crate) async fn readdir(&mut self, args: ReadDirArgs) -> Outcome {
        let (_, directory) = self.current_on_worker().await?;
        let wanted = attributes::readable(args.request, self.minor())?;
        if args.cookie != 0 && args.verifier != VERIFIER {
            return Err(Status::NOT_SAME.into());
        }
        let usage = self.usage_if(wanted, &directory).await?;
        let asked = args.max_count as usize;
        let room = self.room();
        let end = self.reply.position() + asked.min(room).min(limits::PAYLOAD_BYTES);

        let mut page = std::mem::take(&mut self.reply);
        let filled = self.fill_page(
            &mut page,
            end,
            &directory,
            args.cookie,
            wanted,
            usage.as_ref(),
        );
        self.reply = page;
        match filled {
            // The limit in the way is the session's, not the request's.
            Err(failure) if failure.status == Status::TOOSMALL && room < asked => {
                Ok(self.require_room(asked)?)
            }
            filled => filled,
        }
    }

    fn fill_page(
        &self,
        page: &mut Writer,
        end: usize,
        directory: &Node,
        cookie: u64,
        wanted: Bitmap,
        usage: Option<&Usage>,
    ) -> Outcome {
        page.put(&VERIFIER);
        let first = page.position();
        let mut failure = None;
        let eof = self
            .exports
            .readdir(&self.current()?.caller, directory, cookie, |entry| {
                let start = page.position();
                match self.put_entry(page, directory, entry, wanted, usage) {
                    Ok(()) if page.position() + TRAILER_BYTES <= end => {
                        return ControlFlow::Continue(());
                    }
                    Ok(()) => {}
                    Err(Error::NoEnt) => {
                        page.truncate(start);
                        return ControlFlow::Continue(());
                    }
                    Err(error) => failure = Some(error),
                }
                page.truncate(start);
                ControlFlow::Break(())
            })?;
        if let Some(error) = failure {
            return Err(error.into());
        }
        if (page.position() == first && !eof) || page.position() + TRAILER_BYTES > end {
            return Err(Status::TOOSMALL.into());
        }
        page.put(&false);
        page.put(&eof);
        Ok(())
    }

    fn put_entry(
        &self,
        page: &mut Writer,
        directory: &Node,
        entry: &Entry<'_>,
        wanted: Bitmap,
        usage: Option<&Usage>,
    ) -> Result<(), Error> {
        page.put(&true);
        page.put(&entry.cookie);
        page.put_opaque(entry.name.as_bytes());
        if wanted.is_subset(IN_DIRECTORY) {
            put_bare(page, wanted, Status::OK, entry.fileid);
            return Ok(());
        }
        let examined = if wanted.contains(attr::FILEHANDLE) {
            entry
                .handle_and_attributes()
                .map(|(handle, file)| (Some(handle), file))
        } else {
            entry.attributes().map(|file| (None, file))
        };
        match examined {
            Ok((handle, file)) => {
                let handle = handle.as_ref();
                Facts {
                    handle,
                    ..self.facts(directory, &file, usage)
                }
                .encode(wanted, page);
            }
            Err(error) if error != Error::NoEnt && wanted.contains(attr::RDATTR_ERROR) => {
                put_bare(
                    page,
                    wanted & IN_DIRECTORY,
                    Failure::from(error).status,
                    entry.fileid,
                );
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn put_bare(page: &mut Writer, wanted: Bitmap, status: Status, fileid: u64) {
    let has_status = wanted.contains(attr::RDATTR_ERROR);
    let has_fileid = wanted.contains(attr::MOUNTED_ON_FILEID);
    page.put(&wanted);
    page.put(&(4 * u32::from(has_status) + 8 * u32::from(has_fileid)));
    if has_status {
        page.put(&status);
    }
    if has_fileid {
        page.put(&fileid);
    }
}
