//! Opens, stateids, byte-range locks and delegations.

mod delegated_attributes;
mod delegations;
mod directory_delegations;
mod locks;
mod memory_pressure;
mod recalls;
mod seqid_reuse;
mod seqids;
mod shares;
mod stateids;
