//! Decodes a record as the server does. Nothing panics, and what decodes has a stable encoding.
#![no_main]

use bytes::Bytes;
use nfs4_wire::callback::CbCompoundResult;
use nfs4_wire::rpc::{CallError, CallHeader, ReplyHeader};
use nfs4_wire::{
    Attributes, CompoundHeader, CreateHow, Decode, Encode, Fattr, MAX_MINOR, Op, OpenArgs, Reader,
};

fn check_stable<T: Encode + Decode>(value: &T) {
    let bytes = value.to_bytes();
    let again = T::from_bytes(bytes.clone()).expect("the codec reads what it writes");
    assert_eq!(again.to_bytes(), bytes);
}

fn attributes_in(op: &Op) -> Option<&Fattr> {
    match op {
        Op::Create(args) => Some(&args.attrs),
        Op::SetAttr(args) => Some(&args.attrs),
        Op::Verify(args) => Some(&args.attrs),
        Op::NVerify(args) => Some(&args.attrs),
        Op::Open(OpenArgs {
            create:
                Some(
                    CreateHow::Unchecked(attrs)
                    | CreateHow::Guarded(attrs)
                    | CreateHow::Exclusive41(_, attrs),
                ),
            ..
        }) => Some(attrs),
        _ => None,
    }
}

fn decode_compound(reader: &mut Reader) -> Option<()> {
    let header: CompoundHeader = reader.get().ok()?;
    for _ in 0..header.op_count {
        let op = Op::decode_in(header.minor.min(MAX_MINOR), reader).ok()?;
        check_stable(&op);
        if let Some(Ok(attributes)) = attributes_in(&op).map(Attributes::from_fattr) {
            let fattr = attributes.to_fattr();
            assert_eq!(
                Attributes::from_fattr(&fattr).map(|again| again.to_fattr()),
                Ok(fattr)
            );
        }
        if op.ends_decoding() {
            break;
        }
    }
    Some(())
}

fn decode_callback_reply(reader: &mut Reader) -> Option<()> {
    check_stable(&reader.get::<ReplyHeader>().ok()?);
    check_stable(&reader.get::<CbCompoundResult>().ok()?);
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let record = Bytes::copy_from_slice(input);
    let mut reader = Reader::new(record.clone());
    match CallHeader::decode(&mut reader) {
        Ok(header) => {
            assert_eq!(
                CallHeader::decode(&mut Reader::new(header.to_bytes())),
                Ok(header)
            );
            decode_compound(&mut reader)
        }
        Err(CallError::IsReply { .. }) => decode_callback_reply(&mut Reader::new(record)),
        // Skipping the header lets the fuzzer reach the operations without first finding a valid one.
        Err(_) => decode_compound(&mut Reader::new(record)),
    };
});
