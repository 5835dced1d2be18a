//! Writing to etcd as the member that has the right to serve.

use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse};

use super::{Group, GroupError, keys};

/// etcd allows 128 in a transaction, and one is the sequence number's.
pub(crate) const MOST_OPERATIONS: usize = 127;

/// What an elected member's server needs to keep its state in etcd.
pub struct Tenure {
    /// One that has not connected yet.
    pub group: Group,
    /// From [`Candidate::seat`](super::Candidate::seat).
    pub seat: String,
}

/// Each write happens only while the seat is held, at most once, and never after a later one.
/// Hedging and timeouts leave copies on their way, which could otherwise bring a record back.
pub(crate) struct Writes {
    tenure: Tenure,
    sequence: u64,
}

impl Writes {
    pub(crate) async fn begin(tenure: Tenure) -> Result<Self, GroupError> {
        let key = tenure.group.key(keys::SEQUENCE);
        let found = tenure.group.get(&*key, None).await?;
        let text = found.kvs().first().and_then(|it| it.value_str().ok());
        let sequence = text.and_then(|text| u64::from_str_radix(text, 16).ok());
        let sequence = sequence.ok_or(GroupError::Damaged(key))?;
        Ok(Self { tenure, sequence })
    }

    pub(crate) fn group(&self) -> &Group {
        &self.tenure.group
    }

    /// Takes up to [`MOST_OPERATIONS`], no two of them on one key.
    pub(crate) async fn write(&mut self, mut operations: Vec<TxnOp>) -> Result<(), GroupError> {
        let Tenure { group, seat } = &self.tenure;
        self.sequence += 1;
        let (key, number) = (group.key(keys::SEQUENCE), sequence_text(self.sequence));
        operations.push(TxnOp::put(&*key, &*number, None));
        let is_new = Compare::value(key, CompareOp::Less, number);
        let write = Txn::new()
            .when([holds_seat(group, seat), is_new])
            .and_then(operations)
            .or_else([TxnOp::get(group.key(keys::SERVER), None)]);
        let outcome = group.transact(write).await?;
        // With the seat still held, the write can only have failed because a copy came first.
        let shows_seat = |response: &TxnOpResponse| {
            matches!(response, TxnOpResponse::Get(found)
                if found.kvs().iter().any(|it| it.value() == seat.as_bytes()))
        };
        if outcome.succeeded() || outcome.op_responses().iter().any(shows_seat) {
            return Ok(());
        }
        Err(GroupError::Deposed)
    }
}

pub(super) fn holds_seat(group: &Group, seat: &str) -> Compare {
    Compare::value(group.key(keys::SERVER), CompareOp::Equal, seat)
}

/// Of a fixed width, because etcd compares bytes.
pub(super) fn sequence_text(sequence: u64) -> String {
    format!("{sequence:016x}")
}
