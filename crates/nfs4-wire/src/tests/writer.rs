//! The segmented writer, against a plain vector.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;

use super::seeded;
use crate::Writer;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn segments_do_not_show_in_the_bytes(steps in vec((0..6u8, any::<u16>()), 0..24)) {
        let (mut writer, mut model) = (Writer::new(), Vec::new());
        let mut placeholders = Vec::new();
        for (step, number) in steps {
            let position = usize::from(number) % (model.len() / 4 + 1) * 4;
            match step {
                0 => {
                    // Sizes lie on both sides of `COPY_LIMIT`.
                    let payload = Bytes::from(vec![number as u8; usize::from(number >> (number % 13))]);
                    writer.put_payload(&payload);
                    model.extend((payload.len() as u32).to_be_bytes());
                    model.extend_from_slice(&payload);
                    model.resize(model.len().next_multiple_of(4), 0);
                }
                1 => {
                    placeholders.push(writer.placeholder());
                    model.extend([0; 4]);
                }
                2 if !placeholders.is_empty() => {
                    let at = placeholders[usize::from(number) % placeholders.len()];
                    writer.patch_u32(at, number.into());
                    model[at..at + 4].copy_from_slice(&u32::from(number).to_be_bytes());
                }
                3 => {
                    writer.truncate(position);
                    model.truncate(position);
                    placeholders.retain(|&at| at < position);
                }
                4 if model.len() < 1 << 16 => {
                    writer.append_message(writer.clone());
                    model.extend_from_within(..);
                }
                _ => prop_assert!(writer.copy_from(position) == model[position..]),
            }
            prop_assert_eq!(writer.position(), model.len());
        }
        prop_assert!(writer.into_bytes() == model);
    }
}
