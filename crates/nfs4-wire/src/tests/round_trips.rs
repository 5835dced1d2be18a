//! Every value decodes to itself, no part of its encoding decodes, and damage causes no panic.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Debug;

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::seeded;
use crate::callback::{CbCompoundArgs, CbCompoundResult, CbOp, CbOpCode, CbOpResult};
use crate::rpc::{self, AuthFlavor, CallHeader, Credential, OpaqueAuth, Rejection, ReplyHeader};
use crate::xdr::sample::Tape;
use crate::*;

fn for_tapes(cases: u32, check: impl Fn(&mut Tape)) {
    let outcome = TestRunner::new(seeded(cases)).run(&vec(any::<u64>(), 256), |choices| {
        check(&mut Tape::new(choices));
        Ok(())
    });
    outcome.unwrap();
}

fn round_trip<T: Encode + Decode + PartialEq + Debug>(value: &T) {
    let bytes = value.to_bytes();
    assert_eq!(bytes.len() % 4, 0);
    assert_eq!(T::from_bytes(bytes.clone()).as_ref(), Ok(value));
    for len in 0..bytes.len() {
        assert_eq!(
            T::from_bytes(bytes.slice(..len)),
            Err(DecodeError::Truncated),
            "cut at {len}"
        );
    }
    for damaged in with_each_word_replaced(&bytes) {
        if let Ok(other) = T::from_bytes(damaged) {
            assert!(
                other.to_bytes().len() <= bytes.len(),
                "{other:?} holds more than was sent"
            );
        }
    }
}

/// Makes each length a huge claim and each discriminant an unknown one, in turn.
fn with_each_word_replaced(bytes: &Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len()).step_by(4).map(|start| {
        let mut damaged = bytes.to_vec();
        damaged[start..start + 4].fill(0xff);
        damaged.into()
    })
}

/// The operations whose arguments the decoder reads.
fn offered_operations() -> BTreeSet<OpCode> {
    let is_offered =
        |opcode: &OpCode| !Op::from_bytes(opcode.to_bytes()).is_ok_and(|op| op.ends_decoding());
    OpCode::KNOWN.iter().copied().filter(is_offered).collect()
}

fn offered_callbacks() -> BTreeSet<CbOpCode> {
    let is_offered =
        |opcode: &CbOpCode| !CbOp::from_bytes(opcode.to_bytes()).is_ok_and(|op| op.ends_decoding());
    CbOpCode::KNOWN.iter().copied().filter(is_offered).collect()
}

#[test]
fn every_operation() {
    let seen = RefCell::new(BTreeSet::new());
    for_tapes(1500, |tape| {
        let op: Op = tape.draw();
        round_trip(&op);
        seen.borrow_mut().insert(op.opcode());
        for minor in 0..=MAX_MINOR {
            let expected = if op.opcode().is_defined_in(minor) {
                &op
            } else {
                &Op::Illegal
            };
            assert_eq!(
                Op::decode_in(minor, &mut Reader::new(op.to_bytes())).as_ref(),
                Ok(expected)
            );
        }
    });
    assert_eq!(seen.into_inner(), offered_operations());
}

#[test]
fn every_result() {
    let seen = RefCell::new(BTreeSet::new());
    for_tapes(1500, |tape| {
        let result: OpResult = tape.draw();
        round_trip(&result);
        if result.status() == Status::OK {
            seen.borrow_mut().insert(result.opcode());
        }
    });
    assert_eq!(seen.into_inner(), offered_operations());
}

#[test]
fn every_failure_of_every_operation() {
    for &opcode in OpCode::KNOWN {
        for &status in Status::KNOWN.iter().filter(|&&status| status != Status::OK) {
            let failed = OpResult::Failed(OpFailure::new(opcode, status));
            assert_eq!(OpResult::from_bytes(failed.to_bytes()), Ok(failed));
        }
    }
}

#[test]
fn every_callback_and_its_result() {
    let seen = RefCell::new((BTreeSet::new(), BTreeSet::new()));
    for_tapes(200, |tape| {
        let (op, result): (CbOp, CbOpResult) = (tape.draw(), tape.draw());
        round_trip(&op);
        round_trip(&result);
        seen.borrow_mut().0.insert(op.opcode());
        if result.status() == Status::OK {
            seen.borrow_mut().1.insert(result.opcode());
        }
    });
    assert_eq!(
        seen.into_inner(),
        (offered_callbacks(), offered_callbacks())
    );
}

#[test]
fn whole_compounds() {
    for_tapes(100, |tape| {
        round_trip(&CompoundArgs {
            tag: tape.draw(),
            minor: tape.draw(),
            ops: tape.draw(),
        });
        round_trip(&tape.draw::<CompoundResult>());
        round_trip(&CbCompoundArgs {
            tag: tape.draw(),
            minor: tape.draw(),
            callback_ident: tape.draw(),
            ops: tape.draw(),
        });
        round_trip(&tape.draw::<CbCompoundResult>());
    });
}

#[test]
fn every_attribute() {
    let seen = RefCell::new(Bitmap::EMPTY);
    for_tapes(60, |tape| {
        let attributes: Attributes = tape.draw();
        let fattr = attributes.to_fattr();
        assert_eq!(Fattr::from_bytes(fattr.to_bytes()).as_ref(), Ok(&fattr));
        assert_eq!(Attributes::from_fattr(&fattr), Ok(attributes));
        seen.replace_with(|seen| seen.union(fattr.bitmap));

        let status_of = |values| {
            Attributes::from_fattr(&Fattr {
                bitmap: fattr.bitmap,
                values,
            })
            .map_err(AttributesError::status)
        };
        for len in (0..fattr.values.len()).step_by(3) {
            assert_eq!(status_of(fattr.values.slice(..len)), Err(Status::BADXDR));
        }
        assert_eq!(
            status_of([&fattr.values[..], &[0; 4]].concat().into()),
            Err(Status::BADXDR)
        );
        for damaged in with_each_word_replaced(&fattr.values) {
            assert!(matches!(status_of(damaged), Ok(_) | Err(Status::BADXDR)));
        }
    });
    assert_eq!(seen.into_inner(), Attributes::KNOWN);
}

#[test]
fn call_headers() {
    for_tapes(200, |tape| {
        let (credential, verifier) = match tape.below(3) {
            0 => (Credential::None, OpaqueAuth::NONE),
            1 => (Credential::Sys(tape.draw()), OpaqueAuth::NONE),
            _ => (
                Credential::Other(OpaqueAuth {
                    flavor: AuthFlavor::GSS,
                    body: tape.draw(),
                }),
                tape.draw(),
            ),
        };
        let header = CallHeader {
            xid: tape.draw(),
            program: tape.draw(),
            version: tape.draw(),
            procedure: tape.draw(),
            credential,
            verifier,
        };
        let bytes = header.to_bytes();
        assert_eq!(rpc::reply_xid(&bytes), None);
        let mut reader = Reader::new(bytes.clone());
        assert_eq!(CallHeader::decode(&mut reader).as_ref(), Ok(&header));
        assert_eq!(reader.remaining(), 0);
        for len in 0..bytes.len() {
            match CallHeader::decode(&mut Reader::new(bytes.slice(..len))) {
                Err(rpc::CallError::NotRpc) => assert!(len < 8),
                Err(rpc::CallError::Rejected { xid, .. }) => assert_eq!(xid, header.xid),
                other => panic!("cut at {len}: {other:?}"),
            }
        }
    });
}

#[test]
fn reply_headers() {
    for_tapes(200, |tape| {
        let (xid, low, high) = (tape.draw(), tape.draw(), tape.draw());
        let accepted = [
            Ok(()),
            Err(Rejection::ProgramUnavailable),
            Err(Rejection::ProgramMismatch { low, high }),
            Err(Rejection::ProcedureUnavailable),
            Err(Rejection::GarbageArgs),
            Err(Rejection::SystemError),
        ];
        let header = match tape.below(4) {
            0 => ReplyHeader::rejected(xid, Rejection::RpcMismatch { low, high }),
            1 => ReplyHeader::rejected(xid, Rejection::Auth(tape.draw())),
            _ => ReplyHeader {
                xid,
                verifier: tape.draw(),
                outcome: tape.pick(&accepted),
            },
        };
        round_trip(&header);
        assert_eq!(rpc::reply_xid(&header.to_bytes()), Some(xid));
        assert_eq!(
            CallHeader::decode(&mut Reader::new(header.to_bytes())),
            Err(rpc::CallError::IsReply { xid })
        );
    });
}
