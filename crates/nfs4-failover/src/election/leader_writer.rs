//! Writing to etcd as the member that has the right to serve.

use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse};

use crate::error::GroupError;
use crate::etcd::{Group, keys};

/// etcd allows 128 in a transaction, and one is the sequence number's.
pub(crate) const MAX_OPERATIONS: usize = 127;

/// What an elected member's server needs to keep its state in etcd.
pub struct Leadership {
    /// One that has not connected yet.
    pub group: Group,
    /// From [`Candidate::leader`](super::Candidate::leader).
    pub leader: String,
}

/// Each write happens only while the seat is held, at most once, and never after a later one.
/// Hedging and timeouts leave copies on their way, which could otherwise bring a record back.
pub(crate) struct LeaderWriter {
    leadership: Leadership,
    sequence: u64,
}

impl LeaderWriter {
    pub(crate) async fn begin(leadership: Leadership) -> Result<Self, GroupError> {
        let key = leadership.group.key(keys::SEQUENCE);
        let found = leadership.group.get(&*key, None).await?;
        let text = found.kvs().first().and_then(|it| it.value_str().ok());
        let sequence = text.and_then(|text| u64::from_str_radix(text, 16).ok());
        let sequence = sequence.ok_or(GroupError::Damaged(key))?;
        Ok(Self {
            leadership,
            sequence,
        })
    }

    pub(crate) fn group(&self) -> &Group {
        &self.leadership.group
    }

    /// Takes up to [`MAX_OPERATIONS`], no two of them on one key.
    pub(crate) async fn write(&mut self, mut operations: Vec<TxnOp>) -> Result<(), GroupError> {
        let Leadership { group, leader } = &self.leadership;
        self.sequence += 1;
        let (key, number) = (group.key(keys::SEQUENCE), sequence_text(self.sequence));
        operations.push(TxnOp::put(&*key, &*number, None));
        let is_new = Compare::value(key, CompareOp::Less, number);
        let write = Txn::new()
            .when([is_still_leader(group, leader), is_new])
            .and_then(operations)
            .or_else([TxnOp::get(group.key(keys::LEADER), None)]);
        let outcome = group.transact(write).await?;
        // With the seat still held, the write can only have failed because a copy came first.
        let shows_leader = |response: &TxnOpResponse| {
            matches!(response, TxnOpResponse::Get(found)
                if found.kvs().iter().any(|it| it.value() == leader.as_bytes()))
        };
        if outcome.succeeded() || outcome.op_responses().iter().any(shows_leader) {
            return Ok(());
        }
        Err(GroupError::NotLeader)
    }
}

pub(super) fn is_still_leader(group: &Group, leader: &str) -> Compare {
    Compare::value(group.key(keys::LEADER), CompareOp::Equal, leader)
}

/// Of a fixed width, because etcd compares bytes.
pub(super) fn sequence_text(sequence: u64) -> String {
    format!("{sequence:016x}")
}
