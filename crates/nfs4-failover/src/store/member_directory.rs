//! A member's state directory, and moving a standalone server's state into a group.
//!
//! A member keeps a copy of the group's identity. That way a mistaken group, or an etcd that has
//! lost its keys, stops the start instead of making every handle stale.

use std::path::Path;

use super::bootstrap;
use crate::election::{Candidate, LeaderWriter, Leadership};
use crate::error::GroupError;
use crate::etcd::Group;
use nfs4_server::store::{Identity, StateDirectory, StoredRecords};

/// Holds the directory's lock, also on behalf of the member's server.
pub struct MemberDirectory(StateDirectory);

#[derive(Debug, PartialEq, Eq)]
pub enum Moved {
    Now {
        clients: usize,
    },
    /// The group has this identity already. Its records are newer, and were left as they are.
    Before,
}

impl MemberDirectory {
    /// Creates the directory if it is missing.
    pub fn lock(path: &Path) -> Result<Self, GroupError> {
        let directory = StateDirectory::open(path)?;
        refuse_local_state(&directory)?;
        Ok(Self(directory))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Fails if serving in `group` would make the handles of this directory's clients stale.
    /// Otherwise saves a copy of the group's identity, and returns whether the group has one yet.
    pub(crate) async fn check(&self, group: &Group) -> Result<bool, GroupError> {
        let Some(identity) = check(&self.0, group).await? else {
            return Ok(false);
        };
        self.0.save_external_identity(&identity)?;
        Ok(true)
    }

    /// Moves the identity and the records in `path` into `group`. It is safe to interrupt and
    /// repeat.
    pub async fn move_state(path: &Path, group: &Group, host: String) -> Result<Moved, GroupError> {
        let nothing = || GroupError::NothingToMove(path.into());
        if !path.is_dir() {
            return Err(nothing());
        }
        let directory = StateDirectory::open(path)?;
        let (identity, stored) = match directory.local_identity()? {
            Some(identity) => (identity, directory.stored_records()?),
            None => (
                directory.external_identity()?.ok_or_else(nothing)?,
                StoredRecords::default(),
            ),
        };
        let found = match bootstrap::read_identity(group).await? {
            None => bootstrap_as_leader(&directory, group, host, &identity, &stored).await?,
            found => found,
        };
        if found.as_ref().is_some_and(|found| *found != identity) {
            let name = group.name().into();
            return Err(GroupError::OtherIdentity(directory.path().into(), name));
        }
        directory.save_external_identity(&identity)?;
        directory.remove_local_state()?;
        let clients = stored.clients;
        Ok(found.map_or(Moved::Now { clients }, |_| Moved::Before))
    }
}

/// Returns the group's identity if another member has created one meanwhile, and writes nothing
/// then.
async fn bootstrap_as_leader(
    directory: &StateDirectory,
    group: &Group,
    host: String,
    identity: &Identity,
    stored: &StoredRecords,
) -> Result<Option<Identity>, GroupError> {
    let mut candidate = Candidate::join(group, host)?;
    let found = async {
        // Long enough to take over from an earlier move that was killed.
        let elected = tokio::time::timeout(group.timeout() * 3, candidate.elected()).await;
        let found = bootstrap::read_identity(group).await?;
        if found.is_none() {
            let last_error = || group.last_error().map(GroupError::Refused);
            elected.map_err(|_| last_error().unwrap_or(GroupError::OtherLeader))?;
            let (group, leader) = (group.clone(), candidate.leader_value());
            let mut writer = LeaderWriter::begin(Leadership { group, leader }).await?;
            // The copy stops a standalone server from starting, whose records the group would lack.
            directory.save_external_identity(identity)?;
            bootstrap::write_initial_state(&mut writer, identity, stored).await?;
        }
        Ok(found)
    };
    let found = found.await;
    // Without resigning, the first server would wait as after a crash, and fence this host.
    let _ = candidate.resign().await;
    found
}

/// Returns the group's identity, or `None` if both the group and the directory are new.
pub(super) async fn check(
    directory: &StateDirectory,
    group: &Group,
) -> Result<Option<Identity>, GroupError> {
    refuse_local_state(directory)?;
    let kept = directory.external_identity()?;
    let (path, name) = (directory.path().into(), group.name().into());
    match (kept, bootstrap::read_identity(group).await?) {
        (Some(kept), Some(found)) if kept != found => Err(GroupError::OtherIdentity(path, name)),
        (Some(_), None) => Err(GroupError::LostIdentity(path, name)),
        (_, found) => Ok(found),
    }
}

fn refuse_local_state(directory: &StateDirectory) -> Result<(), GroupError> {
    match directory.local_identity()? {
        Some(_) => Err(GroupError::NotMoved(directory.path().into())),
        None => Ok(()),
    }
}
