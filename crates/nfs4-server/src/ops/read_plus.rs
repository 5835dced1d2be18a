//! READ_PLUS.

use nfs4_state::Io;
use nfs4_wire::{ContentType, ReadPlusArgs, ReadPlusContent, ReadPlusResult};

use crate::compound::{Compound, Outcome};

/// What this result has beyond that of a READ: a count of segments, a type and an offset.
const SEGMENT_HEADER: usize = 16;

impl Compound<'_> {
    /// Answers with one segment, a hole if it is all zeros. Looking at the bytes costs no system
    /// call, and unlike asking the file system it cannot race with a WRITE.
    pub(crate) async fn read_plus(&mut self, args: ReadPlusArgs) -> Outcome {
        let current = self.current()?;
        let node = self.node(current).await?;
        let permit = self
            .permit_io(current, &node, args.stateid, Io::Read)
            .await?;
        let count = self.service.limits.payload_bytes().min(args.count as usize);
        if self.may_splice(count + SEGMENT_HEADER) && self.exports.is_read_only_for_all(&node) {
            self.current_on_worker().await?;
            if let Some(spliced) =
                self.exports
                    .read_spliced(&current.caller, &node, args.offset, count)?
            {
                drop(permit);
                self.reply.put(&spliced.eof);
                self.reply.put(&1u32);
                self.reply.put(&ContentType::DATA);
                self.reply.put(&args.offset);
                self.reply.put(&(spliced.remaining() as u32));
                self.spliced = Some(spliced);
                return Ok(());
            }
        }
        let read = |wait| {
            self.exports
                .read(&current.caller, &node, args.offset, count, wait)
        };
        let data = self.attempt_to_read(current, read).await?;
        drop(permit);
        let contents = match data.bytes.len() {
            0 => Vec::new(),
            length if is_all_zeros(&data.bytes) => {
                vec![ReadPlusContent::Hole(args.offset, length as u64)]
            }
            _ => vec![ReadPlusContent::Data(args.offset, data.bytes)],
        };
        self.reply.put(&ReadPlusResult {
            eof: data.eof,
            contents,
        });
        Ok(())
    }
}

fn is_all_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    bytes
        .chunks(ZEROS.len())
        .all(|chunk| chunk == &ZEROS[..chunk.len()])
}
