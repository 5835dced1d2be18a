//! SETATTR, REMOVE, RENAME and LINK, which change a file without an open and so recall delegations.

use std::collections::BTreeMap;

use super::*;
use crate::file::{FileAccess, FileUse};

/// How many of a file's opens a change of its permissions looks at.
const MOST_OPENS: usize = 16_384;

/// Keeps a file from being delegated.
pub(super) struct ChangeGuard<'a, H: Host>(FileUse<'a, H>);

impl<H: Host> Drop for ChangeGuard<'_, H> {
    fn drop(&mut self) {
        self.0.end_change();
    }
}

impl<H: Host> StateManager<H> {
    /// Before a SETATTR, a LINK or a change of extended attributes: recalls other clients' delegations
    /// of a regular file. In 4.0 only a SETATTR's `stateid` tells which client is asking.
    ///
    /// Call it too before any change of a directory: of its entries, its attributes or its name.
    ///
    /// # Errors
    /// [`Error::Delay`] until they are returned. It never waits.
    pub fn begin_attribute_change<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        file: FileKey,
        stateid: Option<StateId>,
    ) -> Result<IoPermit<'_, H>> {
        let requester = requester.into();
        let now = requester.now();
        let client = (requester.client_id()).or_else(|| self.holder_of(stateid?, file, now));
        let access = FileAccess::new(client, LockKind::Write, Share::default(), now);
        self.begin_access(file, access)
    }

    /// The same before a REMOVE or a RENAME, of a regular file or over it.
    ///
    /// # Errors
    /// Also [`Error::Grace`], since an open of the file may yet be reclaimed. With
    /// [`early_grace`](Config::early_grace) only a deny mode or a delegation counts, and a file that
    /// is removed has to stay usable while it [may be reclaimed](Self::may_be_reclaimed).
    pub fn begin_name_change<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        file: FileKey,
    ) -> Result<IoPermit<'_, H>> {
        let requester = requester.into();
        let client = requester.client().map(Arc::as_ref);
        self.check_grace(client, file, Access::Name, requester.now())?;
        self.begin_attribute_change(requester, file, None)
    }

    /// Before a change of a regular file's mode, owner or ACL that takes rights away, and once its
    /// delegations [are recalled](Self::begin_attribute_change). The change must cost no user its
    /// open, so with [`early_grace`](Config::early_grace) it waits until the users who have the file
    /// open are on record for [`PendingOpen::permitted_access`]. It leaves out those who
    /// `can_always_reclaim`, such as the file's owner. Call it again after the change, for the opens
    /// that were permitted meanwhile.
    ///
    /// # Errors
    /// [`Error::Grace`] while any other user's open of the file may yet be reclaimed, or
    /// [`Error::ServerFault`] if a record cannot be stored.
    pub async fn prepare_to_take_rights<'a>(
        &self,
        requester: impl Into<Requester<'a, H>>,
        file: FileKey,
        can_always_reclaim: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let requester = requester.into();
        let client = requester.client().map(Arc::as_ref);
        let now = requester.now();
        self.check_grace(client, file, Access::Rights(&can_always_reclaim), now)?;
        self.record_users(file, can_always_reclaim).await
    }

    /// The part of [`Self::prepare_to_take_rights`] that puts the file's users on record. Call it
    /// after an OPEN that made a file whose permissions would refuse the reclaim.
    ///
    /// # Errors
    /// [`Error::ServerFault`] if a record cannot be stored.
    pub async fn record_users(
        &self,
        file: FileKey,
        can_always_reclaim: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let mut writes = Vec::new();
        for (client, mut users) in self.users_of(file) {
            users.retain(|it| !can_always_reclaim(it.user));
            if let Some(client) = self.clients.get(client).filter(|_| !users.is_empty()) {
                writes.extend(client.record_permitted(file, &users));
            }
        }
        for write in writes {
            write.wait().await.then_some(()).ok_or(Error::ServerFault)?;
        }
        Ok(())
    }

    fn users_of(&self, file: FileKey) -> BTreeMap<ClientId, Vec<Permitted>> {
        let mut by_client = BTreeMap::<_, Vec<_>>::new();
        let Some(file) = self.files.get(file).filter(|_| self.config.early_grace) else {
            return by_client;
        };
        let mut add = |client, users: &Users| {
            by_client
                .entry(client)
                .or_default()
                .extend(users.permitted());
        };
        for (client, serial) in file.opens(MOST_OPENS) {
            let open = (self.clients.get(client)).and_then(|it| it.stateids.open_by_serial(serial));
            open.inspect(|it| it.with_users(|users| add(client, users)));
        }
        for (client, users) in file.delegated_users() {
            add(client, &users);
        }
        by_client
    }

    fn holder_of(&self, stateid: StateId, file: FileKey, now: Time) -> Option<ClientId> {
        let client = self.clients.pin_holder(stateid, now).ok()?;
        client
            .stateids
            .get_in(stateid, file)
            .ok()
            .map(|_| client.id)
    }

    /// Begins a use of a file without an open. Fails with `Locked` if an open denies that use.
    pub(super) fn begin_access(
        &self,
        file: FileKey,
        access: FileAccess,
    ) -> Result<IoPermit<'_, H>> {
        let file = self.files.join(file);
        match self.resolve_conflicts(access.now, |it| file.try_begin_change(access, it)) {
            Err(Error::ShareDenied) => Err(Error::Locked),
            outcome => outcome.map(|()| IoPermit::without_open(ChangeGuard(file))),
        }
    }
}
