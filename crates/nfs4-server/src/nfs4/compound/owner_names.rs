//! Fetching the names of users and groups that an operation needs, without holding a thread.

use nfs4_wire::{CreateHow, Fattr, Op, OpenArgs};

use super::Compound;
use crate::request::Outcome;

/// A listing can meet new owners each time; they then travel as numbers.
const MAX_REPEATS: usize = 3;

impl Compound<'_> {
    /// An operation that only reports is repeated once the names that it lacked are known.
    pub(super) async fn dispatch_with_names(&mut self, op: Op) -> Outcome {
        let task = self.task;
        let lookup_lock = &task.owner.name_lookup_lock;
        if let Some(attributes) =
            attributes_to_set(&op).filter(|it| self.current.is_some() && it.values.contains(&b'@'))
        {
            Box::pin(self.idmap.fetch_ids_in(attributes, lookup_lock)).await;
        }
        let reports = matches!(
            op,
            Op::GetAttr(_) | Op::ReadDir(_) | Op::Verify(_) | Op::NVerify(_)
        );
        let repeats = if reports && self.idmap.uses_names() {
            MAX_REPEATS
        } else {
            0
        };
        let (start, mut next, mut left) = (self.reply.position(), op, repeats);
        loop {
            let again = (left > 0).then(|| next.clone());
            let outcome = self.dispatch(next).await;
            match again {
                Some(op) if Box::pin(self.idmap.fetch_missing_names(lookup_lock)).await => {
                    next = op
                }
                _ => return outcome,
            }
            self.reply.truncate(start);
            left -= 1;
        }
    }
}

fn attributes_to_set(op: &Op) -> Option<&Fattr> {
    match op {
        Op::Create(args) => Some(&args.attrs),
        Op::SetAttr(args) => Some(&args.attrs),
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
