//! Exact bytes, written from the RFCs' XDR. A round trip cannot see a mistake made on both sides.

use std::fmt::Debug;

use bytes::Bytes;

use crate::callback::{CbOp, CbRecallArgs};
use crate::rpc::{
    AuthStatus, AuthSys, CallError, CallHeader, Credential, OpaqueAuth, Rejection, ReplyHeader,
};
use crate::*;

const STATEID: StateId = StateId {
    seqid: 2,
    other: [0xab; 12],
};
const STATEID_WORDS: &[u32] = &[2, 0xabab_abab, 0xabab_abab, 0xabab_abab];

fn words(parts: &[&[u32]]) -> Bytes {
    parts
        .concat()
        .into_iter()
        .flat_map(u32::to_be_bytes)
        .collect()
}

const fn text(four: &[u8; 4]) -> u32 {
    u32::from_be_bytes(*four)
}

#[track_caller]
fn is_encoded_as<T: Encode + Decode + PartialEq + Debug>(value: T, parts: &[&[u32]]) {
    assert_eq!(value.to_bytes(), words(parts));
    assert_eq!(T::from_bytes(words(parts)), Ok(value));
}

fn owner() -> StateOwner {
    StateOwner {
        client_id: 0x1_0000_0002,
        owner: "me".into(),
    }
}

/// RFC 5531 sections 9 and 11, and appendix A.
#[test]
fn a_marked_call_with_auth_sys() {
    let mut writer = record::begin();
    writer.put(&CallHeader {
        xid: 77,
        program: NFS_PROGRAM,
        version: NFS_VERSION,
        procedure: PROC_COMPOUND,
        credential: Credential::Sys(AuthSys {
            stamp: 9,
            machine_name: "box".into(),
            uid: 1000,
            gid: 100,
            groups: vec![4],
        }),
        verifier: OpaqueAuth::NONE,
    });
    writer.put(&CompoundArgs::new(1, vec![Op::PutRootFh, Op::GetFh]));
    let record = record::finish(writer);
    let expected = words(&[
        &[0x8000_0000 + 88],
        &[77, 0, 2, 100_003, 4, 1],
        &[1, 28, 9, 3, text(b"box\0"), 1000, 100, 1, 4],
        &[0, 0],
        &[0, 1, 2, 24, 10],
    ]);
    assert_eq!(record.concat(), expected);
}

/// RFC 5531 section 9.
#[test]
fn replies() {
    let rejected = |rejection| ReplyHeader::rejected(7, rejection);
    is_encoded_as(ReplyHeader::success(7), &[&[7, 1, 0, 0, 0, 0]]);
    is_encoded_as(
        rejected(Rejection::ProgramMismatch { low: 4, high: 5 }),
        &[&[7, 1, 0, 0, 0, 2, 4, 5]],
    );
    is_encoded_as(rejected(Rejection::GarbageArgs), &[&[7, 1, 0, 0, 0, 4]]);
    is_encoded_as(
        rejected(Rejection::RpcMismatch { low: 2, high: 3 }),
        &[&[7, 1, 1, 0, 2, 3]],
    );
    is_encoded_as(
        rejected(Rejection::Auth(AuthStatus::TOOWEAK)),
        &[&[7, 1, 1, 1, 5]],
    );
}

#[test]
fn bad_calls_get_the_rejection_that_names_the_fault() {
    let rejection_of = |parts: &[&[u32]]| match CallHeader::decode(&mut Reader::new(words(parts))) {
        Err(CallError::Rejected { xid: 7, rejection }) => rejection,
        other => panic!("{other:?}"),
    };
    let start = &[7, 0, 2, 100_003, 4, 1];
    assert_eq!(
        rejection_of(&[&[7, 0, 3]]),
        Rejection::RpcMismatch { low: 2, high: 2 }
    );
    let seventeen_groups = rejection_of(&[start, &[1, 88, 0, 0, 0, 0, 17], &[5; 17], &[0, 0]]);
    assert_eq!(seventeen_groups, Rejection::Auth(AuthStatus::BADCRED));
    assert_eq!(
        rejection_of(&[start, &[0, 0], &[0, 404], &[0; 101]]),
        Rejection::Auth(AuthStatus::BADVERF)
    );
}

/// RFC 7531: `OPEN4args` and `OPEN4resok`.
#[test]
fn a_creating_open_and_its_result() {
    let attributes = Attributes {
        size: Some(0),
        mode: Some(0o644),
        ..Attributes::default()
    };
    let open = OpenArgs {
        seqid: 5,
        share_access: 3,
        share_deny: 1,
        owner: owner(),
        create: Some(CreateHow::Guarded(attributes.to_fattr())),
        claim: OpenClaim::Null("hello".into()),
    };
    is_encoded_as(
        Op::Open(open),
        &[
            &[18, 5, 3, 1],
            &[1, 2, 2, text(b"me\0\0")],
            &[1, 1, 2, 0x10, 0x2, 12, 0, 0, 0o644],
            &[0, 5, text(b"hell"), text(b"o\0\0\0")],
        ],
    );
    let result = OpenResult {
        stateid: STATEID,
        change_info: ChangeInfo {
            atomic: true,
            before: 8,
            after: 9,
        },
        flags: 4,
        attrs_set: Bitmap::of(&[attr::MODE]),
        delegation: Delegation::None,
    };
    is_encoded_as(
        OpResult::Open(result),
        &[&[18, 0], STATEID_WORDS, &[1, 0, 8, 0, 9], &[4, 2, 0, 2, 0]],
    );
}

/// RFC 7531: `WRITE4args`, `READDIR4resok`, `LOCK4denied`, `SETATTR4res` and `CB_RECALL4args`.
#[test]
fn data_lists_failures_and_a_callback() {
    let write = WriteArgs {
        stateid: STATEID,
        offset: 1 << 32,
        stable: Stability::FileSync,
        data: "abc".into(),
    };
    is_encoded_as(
        Op::Write(write),
        &[&[38], STATEID_WORDS, &[1, 0, 2, 3, text(b"abc\0")]],
    );

    let entry = DirEntry {
        cookie: 3,
        name: "a".into(),
        attrs: Fattr::default(),
    };
    let page = ReadDirResult {
        verifier: [0; 8],
        entries: vec![entry],
        eof: true,
    };
    is_encoded_as(
        OpResult::ReadDir(page),
        &[
            &[26, 0, 0, 0],
            &[1, 0, 3, 1, text(b"a\0\0\0"), 0, 0],
            &[0, 1],
        ],
    );

    let denied = LockDenied {
        offset: 6,
        length: 7,
        lock_type: LockType::Write,
        owner: owner(),
    };
    let failure = OpFailure {
        opcode: OpCode::LOCK,
        status: Status::DENIED,
        detail: FailureDetail::Denied(denied),
    };
    is_encoded_as(
        OpResult::Failed(failure),
        &[&[12, 10010], &[0, 6, 0, 7, 2], &[1, 2, 2, text(b"me\0\0")]],
    );
    is_encoded_as(
        OpResult::Failed(OpFailure::new(OpCode::SETATTR, Status::PERM)),
        &[&[34, 1, 0]],
    );

    let recall = CbRecallArgs {
        stateid: STATEID,
        truncate: true,
        handle: FileHandle("file".into()),
    };
    is_encoded_as(
        CbOp::Recall(recall),
        &[&[4], STATEID_WORDS, &[1, 4, text(b"file")]],
    );
}

/// RFC 5662: `SEQUENCE4args`. RFC 7863: `SEEK4args`.
#[test]
fn later_minor_versions() {
    let sequence = SequenceArgs {
        session_id: [1; 16],
        sequence_id: 7,
        slot: 8,
        highest_slot: 9,
        cache_this: true,
    };
    is_encoded_as(
        Op::Sequence(sequence),
        &[&[53], &[0x0101_0101; 4], &[7, 8, 9, 1]],
    );
    let seek = SeekArgs {
        stateid: STATEID,
        offset: 6,
        what: ContentType::HOLE,
    };
    is_encoded_as(Op::Seek(seek), &[&[69], STATEID_WORDS, &[0, 6, 1]]);
}

#[test]
fn an_operation_that_is_not_offered_differs_from_an_illegal_one() {
    let decode = |minor, opcode| Op::decode_in(minor, &mut Reader::new(words(&[&[opcode]])));
    assert_eq!(decode(1, 47), Ok(Op::NotOffered(OpCode::GETDEVICEINFO)));
    assert_eq!(decode(0, 47), Ok(Op::Illegal));
    assert_eq!(decode(2, 2), Ok(Op::Illegal));
}

#[test]
fn a_handle_has_at_most_128_bytes() {
    assert!(Op::from_bytes(words(&[&[22, 128], &[0; 32]])).is_ok());
    assert_eq!(
        Op::from_bytes(words(&[&[22, 129], &[0; 33]])),
        Err(DecodeError::TooLong)
    );
}
