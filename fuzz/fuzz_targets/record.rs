//! Record marking: however a stream is cut into reads, it yields the same records within the limit.
#![no_main]

use bytes::{Bytes, BytesMut};
use nfs4_wire::record::{RecordDecoder, RecordTooLarge};

const LIMIT: usize = 256;

fn records(stream: &[u8], read_size: usize) -> (Vec<Bytes>, Option<RecordTooLarge>) {
    let (mut decoder, mut input) = (RecordDecoder::new(LIMIT), BytesMut::new());
    let mut records = Vec::new();
    for read in stream.chunks(read_size) {
        input.extend_from_slice(read);
        loop {
            match decoder.decode(&mut input) {
                Ok(Some(record)) => records.push(record),
                Ok(None) => break,
                Err(error) => return (records, Some(error)),
            }
        }
        assert!((1..=LIMIT).contains(&decoder.missing()));
    }
    (records, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&read_size, stream)) = input.split_first() else {
        return;
    };
    let at_once = records(stream, usize::MAX);
    assert!(at_once.0.iter().all(|record| record.len() <= LIMIT));
    assert_eq!(records(stream, usize::from(read_size) + 1), at_once);
});
