//! The steps of an input. Each takes four bytes, and an arbitrary operation also its arguments.

use nfs4_wire::{Op, Reader};

use crate::rig::{EXPORTS, Rules};

/// In each export: a file, a directory, a symlink, and a name that is free.
const NAMES: [&str; 4] = ["f", "d", "l", "new"];

pub enum Step {
    Act(usize, Action),
    /// A local program changes this export's directory.
    ChangeLocally(&'static str),
    Reload(Rules),
    /// A planned stop, and a start with the same exports.
    Restart,
}

pub enum Action {
    /// Any operation, on the latest handle.
    Send(Box<Op>),
    /// The others take several operations that must fit together, which mutation seldom finds.
    Do(Verb, Target),
}

#[derive(Clone, Copy)]
pub enum Verb {
    Look,
    Open,
    Lock,
    Close,
    Return,
    Write,
    Remove,
    DelegateDirectory,
    Locate,
    Reclaim,
    Complete,
}

/// Each verb takes the arguments that it needs.
#[derive(Clone, Copy)]
pub struct Target {
    pub export: &'static str,
    pub name: &'static str,
    pub choice: u8,
}

impl Step {
    pub fn decode_all(minors: [u32; 2], mut input: &[u8]) -> Vec<Self> {
        let mut steps = Vec::new();
        while let Some((&[code, who, place, choice], rest)) = input.split_first_chunk() {
            input = rest;
            let who = usize::from(who % 2);
            let target = Target {
                export: EXPORTS[usize::from(place % 2)],
                name: NAMES[usize::from(place / 2 % 4)],
                choice,
            };
            let act = |verb| Some(Self::Act(who, Action::Do(verb, target)));
            steps.extend(match code % 32 {
                0 => act(Verb::Look),
                1..=4 => act(Verb::Open),
                5..=6 => act(Verb::Lock),
                7 => act(Verb::Close),
                8 => act(Verb::Return),
                9 => act(Verb::Write),
                10 => act(Verb::Remove),
                11 => act(Verb::DelegateDirectory),
                12 => act(Verb::Locate),
                13..=14 => act(Verb::Reclaim),
                15 => act(Verb::Complete),
                16 => Some(Self::ChangeLocally(target.export)),
                17 => Some(Self::Reload(Rules::decode([place, choice]))),
                // A start is slow, so few inputs have many.
                18 if choice < 64 => Some(Self::Restart),
                _ => decode_op(minors[who], choice, &mut input)
                    .map(|op| Self::Act(who, Action::Send(op.into()))),
            });
        }
        steps
    }
}

fn decode_op(minor: u32, opcode: u8, input: &mut &[u8]) -> Option<Op> {
    let mut reader = Reader::new([&[0, 0, 0, opcode % 80], *input].concat().into());
    let op = Op::decode_in(minor, &mut reader).ok()?;
    *input = &input[input.len() - reader.remaining()..];
    Some(op)
}
