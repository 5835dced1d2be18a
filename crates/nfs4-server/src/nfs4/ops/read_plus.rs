//! READ_PLUS (RFC 7862 section 15.10).

use super::read::Contents;
use super::*;

/// The bytes that this result adds to READ's: a count of segments, a type and an offset.
const SEGMENT_HEADER: usize = 16;

impl Compound<'_> {
    /// Answers with one segment, a hole if it is all zeros. Looking at the bytes costs no system
    /// call, and unlike asking the file system it cannot race with a WRITE.
    pub(crate) async fn read_plus(&mut self, args: ReadPlusArgs) -> Outcome {
        let contents = self.contents(args.stateid, args.offset, args.count, SEGMENT_HEADER);
        let contents = contents.await?;
        self.data_bytes = contents.bytes();
        let data = match contents {
            Contents::Copied(data) => data,
            Contents::Spliced(spliced) => {
                self.reply.put(&spliced.eof);
                self.reply.put(&1u32);
                self.reply.put(&ContentType::DATA);
                self.reply.put(&args.offset);
                self.reply.put_spliced(spliced);
                return Ok(());
            }
        };
        let contents = match data.bytes.len() {
            0 => Vec::new(),
            length if is_all_zeros(&data.bytes) => {
                vec![ReadPlusContent::Hole(args.offset, length as u64)]
            }
            _ => vec![ReadPlusContent::Data(args.offset, data.bytes)],
        };
        let eof = data.eof;
        self.reply.put(&ReadPlusResult { eof, contents });
        Ok(())
    }
}

fn is_all_zeros(bytes: &[u8]) -> bool {
    static ZEROS: [u8; 4096] = [0; 4096];
    let mut chunks = bytes.chunks(ZEROS.len());
    chunks.all(|chunk| chunk == &ZEROS[..chunk.len()])
}
