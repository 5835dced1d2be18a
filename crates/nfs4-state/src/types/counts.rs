//! The amount of state, for metrics and tests.

/// How much state there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign)]
#[non_exhaustive]
pub struct Counts {
    /// Confirmed clients.
    pub clients: usize,
    /// Clients that await confirmation.
    pub unconfirmed_clients: usize,
    /// Distinct names among both.
    pub client_names: usize,
    /// Sessions.
    pub sessions: usize,
    /// 4.0 open owners and lock owners. Later versions keep nothing for an owner but its state.
    pub owners: usize,
    /// Opens, with those that are only reserved.
    pub opens: usize,
    /// Lock stateids.
    pub lock_stateids: usize,
    /// Delegations.
    pub delegations: usize,
    /// Stateids of every kind, with revoked ones and those that 4.0 keeps to replay a CLOSE.
    pub stateids: usize,
    /// Files that have state.
    pub files: usize,
}
