//! Builds values of the wire types for property tests.
//!
//! Every choice is read from a tape of numbers. proptest generates and shrinks the tape, so the
//! declaration macros need no strategy for each type.

use bytes::Bytes;

use crate::callback::{CbFailure, OffloadOutcome};
use crate::rpc::AuthFlavor;
use crate::{
    Bitmap, CreateKind, FailureDetail, FileHandle, FileType, OpCode, OpFailure, ReadDirResult,
    SecurityFlavor, Status,
};

pub(crate) struct Tape(std::vec::IntoIter<u64>);

impl Tape {
    pub(crate) fn new(choices: Vec<u64>) -> Self {
        Self(choices.into_iter())
    }

    pub(crate) fn draw<T: Sample>(&mut self) -> T {
        T::sample(self)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        (self.draw::<u64>() % bound as u64) as usize
    }

    pub(crate) fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn error(&mut self) -> Status {
        self.pick(&Status::KNOWN[1..])
    }
}

pub(crate) trait Sample {
    fn sample(tape: &mut Tape) -> Self;
}

macro_rules! samples {
    ($($ty:ty = |$tape:ident| $value:expr;)*) => {$(
        impl Sample for $ty {
            fn sample($tape: &mut Tape) -> Self {
                $value
            }
        }
    )*};
}

samples! {
    u64 = |tape| tape.0.next().unwrap_or(0);
    i64 = |tape| tape.draw::<u64>() as i64;
    u32 = |tape| tape.draw::<u64>() as u32;
    bool = |tape| tape.below(2) == 1;
    Bytes = |tape| tape.draw::<[u8; 9]>()[..tape.below(10)].to_vec().into();
    FileHandle = |tape| Self(tape.draw());
    Bitmap = |tape| (0..tape.below(5)).map(|_| tape.below(100) as u32).collect();
    ReadDirResult = |tape| Self { verifier: tape.draw(), entries: tape.draw(), eof: tape.draw() };
    CbFailure = |tape| Self { opcode: tape.draw(), status: tape.error() };
    OffloadOutcome = |tape| match tape.draw() {
        true => Self::Done(tape.draw()),
        false => Self::Failed { status: tape.error(), bytes_copied: tape.draw() },
    };
    SecurityFlavor = |tape| match tape.draw() {
        AuthFlavor::GSS => Self::Gss(tape.draw()),
        flavor => Self::Plain(flavor),
    };
    CreateKind = |tape| match tape.below(7) {
        0 => Self::Directory,
        1 => Self::Symlink(tape.draw()),
        2 => Self::Block(tape.draw()),
        3 => Self::Character(tape.draw()),
        4 => Self::Socket,
        5 => Self::Fifo,
        _ => Self::Other(tape.pick(&[FileType::REGULAR, FileType(0), FileType(99)])),
    };
    OpFailure = |tape| {
        let (opcode, status, detail) = match tape.below(8) {
            0 => (OpCode::LOCK, Status::DENIED, FailureDetail::Denied(tape.draw())),
            1 => (OpCode::LOCKT, Status::DENIED, FailureDetail::Denied(tape.draw())),
            2 => (OpCode::SETATTR, tape.error(), FailureDetail::AttrsSet(tape.draw())),
            3 => (OpCode::SETCLIENTID, Status::CLID_INUSE, FailureDetail::ClientUsing(tape.draw())),
            4 => (OpCode::COPY, Status::OFFLOAD_NO_REQS, FailureDetail::CopyRequirements(tape.draw())),
            _ => return Self::new(tape.draw(), tape.error()),
        };
        Self { opcode, status, detail }
    };
}

impl<const N: usize> Sample for [u8; N] {
    fn sample(tape: &mut Tape) -> Self {
        let seed: u64 = tape.draw();
        std::array::from_fn(|index| seed.rotate_right(5 * index as u32) as u8)
    }
}

impl<T: Sample> Sample for Option<T> {
    fn sample(tape: &mut Tape) -> Self {
        tape.draw::<bool>().then(|| tape.draw())
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(tape: &mut Tape) -> Self {
        (0..tape.below(4)).map(|_| tape.draw()).collect()
    }
}
