//! Record marking.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;

use super::seeded;
use crate::record::{RecordDecoder, RecordTooLarge};

fn framed(fragments: &[Vec<u8>]) -> Vec<u8> {
    let mut stream = Vec::new();
    for (index, fragment) in fragments.iter().enumerate() {
        let last = u32::from(index + 1 == fragments.len()) << 31;
        stream.extend((last | fragment.len() as u32).to_be_bytes());
        stream.extend(fragment);
    }
    stream
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn records_survive_any_fragments_and_any_reads(
        records in vec(vec(vec(any::<u8>(), 0..20), 1..4), 0..5),
        read_size in 1..80usize,
    ) {
        let stream: Vec<u8> = records.iter().flat_map(|record| framed(record)).collect();
        let (mut decoder, mut input) = (RecordDecoder::new(3 * 19), BytesMut::new());
        let mut decoded = Vec::new();
        for read in stream.chunks(read_size) {
            input.extend_from_slice(read);
            while let Some(record) = decoder.decode(&mut input)? {
                decoded.push(record.to_vec());
            }
        }
        prop_assert_eq!(decoded, records.iter().map(|record| record.concat()).collect::<Vec<_>>());
        prop_assert!(input.is_empty());
    }
}

#[test]
fn an_unfinished_record_says_how_much_it_lacks() {
    let stream = framed(&[vec![7; 10]]);
    for len in 0..stream.len() {
        let mut decoder = RecordDecoder::new(10);
        assert_eq!(decoder.decode(&mut stream[..len].into()), Ok(None));
        assert_eq!(decoder.missing(), if len < 4 { 4 - len } else { 14 - len });
    }
}

#[test]
fn the_limit_covers_all_fragments_and_is_applied_at_the_mark() {
    let stream = framed(&[vec![1; 6], vec![2; 5]]);
    assert_eq!(
        RecordDecoder::new(10).decode(&mut stream[..14].into()),
        Err(RecordTooLarge {
            size: 11,
            limit: 10
        })
    );
    let record = RecordDecoder::new(11).decode(&mut stream[..].into());
    assert_eq!(record.unwrap().unwrap().len(), 11);
}
