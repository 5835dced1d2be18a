//! Writing to etcd as the leader.

use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse};

use crate::error::GroupError;
use crate::etcd::{Group, keys};

/// etcd allows 128 operations in a transaction, and the sequence number takes one.
pub(crate) const MAX_OPERATIONS: usize = 127;

/// Proof of being the leader, with which a server keeps its state in etcd.
pub struct Leadership {
    /// It must not have connected yet, because the store uses it on a runtime of its own.
    pub group: Group,
    /// From [`Candidate::leader_value`](super::Candidate::leader_value).
    pub leader: String,
}

/// Each write is applied only while this member is the leader, at most once, and never after a
/// later write. Retries leave copies of a write in flight, and a late copy could otherwise restore
/// a removed record.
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
        // If this member is still the leader, the write failed only because a copy of it came
        // first.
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

/// The width is fixed, because etcd compares values as bytes.
pub(super) fn sequence_text(sequence: u64) -> String {
    format!("{sequence:016x}")
}
