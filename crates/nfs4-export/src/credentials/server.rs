//! The server's own credentials, and how far a thread can exchange them for a caller's.

use super::id_map::IdMap;
use super::{ExportCaller, IdGaps, Ids, WireCredentials};
use crate::error::{Error, Result};
use crate::policy::{Options, Peer, Squash};
use rustix::fs::{Gid, Uid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use std::iter::once;
use std::marker::PhantomData;
use std::sync::Once;

/// The server's own credentials, which every thread has between operations.
pub(crate) struct ServerCredentials {
    ids: Ids,
    capabilities: CapabilitySets,
    /// Whether a change of uid drops the capabilities: for root, except under `SECBIT_NO_SETUID_FIXUP`.
    kernel_drops_capabilities: bool,
    uids: IdMap,
    gids: IdMap,
    /// Which of `UID`, `GID` and `GROUPS` no thread can change.
    fixed: IdGaps,

    logged_refusal: Once,
    logged_unmapped_user: Once,
    logged_unmapped_group: Once,
}

impl ServerCredentials {
    pub(crate) fn of_this_thread() -> rustix::io::Result<Self> {
        let uid = rustix::process::geteuid();
        let (uids, gids) = (IdMap::read("uid")?, IdMap::read("gid")?);
        let mut server = Self {
            ids: Ids {
                uid,
                gid: rustix::process::getegid(),
                groups: rustix::process::getgroups()?.into(),
                gaps: IdGaps::empty(),
            },
            capabilities: thread::capabilities(None)?,
            kernel_drops_capabilities: uid.is_root()
                && !thread::capabilities_secure_bits()?
                    .contains(CapabilitiesSecureBits::NO_SETUID_FIXUP),
            uids,
            gids,
            fixed: IdGaps::empty(),
            logged_refusal: Once::new(),
            logged_unmapped_user: Once::new(),
            logged_unmapped_group: Once::new(),
        };
        server.fixed = server.find_fixed_ids();
        Ok(server)
    }

    /// A user namespace can grant the capabilities and yet map no other id, or deny `setgroups`.
    fn find_fixed_ids(&self) -> IdGaps {
        let (own, all) = (&self.ids, IdGaps::UID | IdGaps::GID | IdGaps::GROUPS);
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        // A thread could not return to an id that is not mapped.
        if !self.capabilities.effective.contains(needed) || !self.uids.maps(own.uid.as_raw()) {
            return all;
        }
        let can_take = |uid: Option<u32>, gid: Option<u32>| {
            let target = uid.zip(gid).map(|(uid, gid)| Ids {
                uid: Uid::from_raw(uid),
                gid: Gid::from_raw(gid),
                ..own.clone()
            });
            target.is_some_and(|target| self.switch_to(&target, IdGaps::empty()).is_ok())
        };
        let (uid, gid) = (own.uid.as_raw(), own.gid.as_raw());
        if !can_take(self.uids.any_other_than(uid), Some(gid)) {
            return all;
        }
        let can_set_gid = self.gids.maps(gid) && can_take(Some(uid), self.gids.any_other_than(gid));
        let mut groups = own.groups.iter();
        let can_set_groups = groups.all(|group| self.gids.is_unambiguous(group.as_raw()))
            && thread::set_thread_groups(&own.groups).is_ok();
        let mut fixed = IdGaps::empty();
        fixed.set(IdGaps::GID, !can_set_gid);
        fixed.set(IdGaps::GROUPS, !can_set_groups);
        fixed
    }

    pub(crate) fn can_switch(&self) -> bool {
        !self.fixed.contains(IdGaps::UID)
    }

    /// Whether a file that shows this owner surely has it. In a user namespace, one uid is also shown
    /// for all that are not mapped.
    pub(crate) fn identifies_owner(&self, uid: u32) -> bool {
        self.uids.is_unambiguous(uid)
    }

    /// Whether the user namespace has the ids that `options` squash to.
    pub(crate) fn maps_anonymous_ids(&self, options: &Options) -> bool {
        self.uids.maps(options.anon_uid) && self.gids.maps(options.anon_gid)
    }

    pub(crate) fn caller(
        &self,
        peer: &Peer,
        options: Options,
        claimed: Option<WireCredentials<'_>>,
    ) -> ExportCaller {
        let mut ids = Ids::squashed(&options, claimed);
        if !(self.fixed.is_empty() && self.uids.is_complete() && self.gids.is_complete()) {
            let own = self.own_ids_for(&ids, &options, claimed);
            ids = own.unwrap_or_else(|| self.with_gaps(ids, &options, peer));
        }
        ExportCaller::new(peer.clone(), options, ids)
    }

    /// A server that cannot change its uid gives its own ids to callers under `all_squash`, and to an
    /// unsquashed root, whose ids allow all that the server's do.
    fn own_ids_for(
        &self,
        squashed: &Ids,
        options: &Options,
        claimed: Option<WireCredentials<'_>>,
    ) -> Option<Ids> {
        if self.can_switch() || !(is_lent_to_all(options.squash, options) || squashed.uid.is_root())
        {
            return None;
        }
        let mut ids = self.ids.clone();
        let is_own_user = match ids.uid.as_raw() {
            0 => squashed.uid.is_root(),
            own => claimed.is_some_and(|claimed| claimed.uid == own),
        };
        ids.gaps.set(IdGaps::BORROWED_IDS, !is_own_user);
        Some(ids)
    }

    /// The uid and gid that stand in for the anonymous ones of `options`, for any of its flavours.
    pub(crate) fn ids_lent_under(&self, options: &Options) -> Option<(u32, u32)> {
        let is_lent = options
            .flavors()
            .any(|it| is_lent_to_all(it.squash, options));
        (is_lent && !self.can_switch()).then(|| (self.ids.uid.as_raw(), self.ids.gid.as_raw()))
    }

    /// Removes the unmapped ids, and notes which of the rest a thread cannot take on.
    fn with_gaps(&self, mut ids: Ids, options: &Options, peer: &Peer) -> Ids {
        // Only the kernel can tell the overflow id from the unmapped ids that it stands for.
        let is_usable = |map: &IdMap, id, gap| match self.fixed.contains(gap) {
            true => map.is_unambiguous(id),
            false => map.maps(id),
        };
        let anonymous = Ids::squashed(options, None);
        let mut gaps = IdGaps::empty();

        if !self.uids.maps(ids.uid.as_raw()) && ids.uid != anonymous.uid {
            self.logged_unmapped_user.call_once(|| {
                tracing::warn!(
                    "uid {} is not mapped in the server's user namespace; such users, as this one at {}, are squashed to the anonymous uid",
                    ids.uid.as_raw(),
                    peer.address
                );
            });
            ids.uid = anonymous.uid;
        }
        let uid = ids.uid.as_raw();
        if !is_usable(&self.uids, uid, IdGaps::UID) {
            gaps |= IdGaps::UNMAPPED_UID | IdGaps::UID;
            gaps.set(IdGaps::CANNOT_CREATE, self.can_switch());
        } else if !self.uids.is_unambiguous(uid) {
            gaps |= IdGaps::OVERFLOW_UID;
        }

        let mut keep_group = |gid: Gid, gap| {
            if !self.gids.maps(gid.as_raw()) && gid != anonymous.gid {
                self.logged_unmapped_group.call_once(|| {
                    tracing::warn!(
                        "gid {} is not mapped in the server's user namespace; such groups, as this one of uid {uid} at {}, are dropped",
                        gid.as_raw(),
                        peer.address
                    );
                });
            }
            let is_kept = is_usable(&self.gids, gid.as_raw(), gap);
            if !is_kept {
                gaps |= IdGaps::DROPPED_GROUP;
            }
            is_kept
        };
        ids.groups.retain(|gid| keep_group(*gid, IdGaps::GROUPS));
        if !keep_group(ids.gid, IdGaps::GID) {
            // A thread must have some gid.
            let mut substitutes = once(anonymous.gid).chain(ids.groups.iter().copied());
            let no_gid = IdGaps::UNMAPPED_GID | IdGaps::GID;
            match substitutes.find(|gid| is_usable(&self.gids, gid.as_raw(), IdGaps::GID)) {
                Some(gid) => ids.gid = gid,
                None if self.fixed.contains(IdGaps::GID) => gaps |= no_gid,
                None => gaps |= no_gid | IdGaps::CANNOT_CREATE,
            }
        }

        let own = &self.ids;
        let mut differing = IdGaps::empty();
        differing.set(IdGaps::UID, ids.uid != own.uid);
        differing.set(IdGaps::GID, ids.gid != own.gid);
        differing.set(IdGaps::GROUPS, ids.groups != own.groups);
        ids.gaps = gaps | (differing & self.fixed);
        ids
    }

    /// Logs, once, how to let other users in. A client is told only that access is denied.
    pub(crate) fn note_refusal(&self, caller: &ExportCaller) {
        if !self.can_switch() && caller.keeps_servers_uid() {
            self.logged_refusal.call_once(|| {
                tracing::warn!(
                    "refused uid {} at {}, which has only its own rights; the option `all_squash`, without `anonuid`, lets every client act as the server's user (uid {})",
                    caller.uid(),
                    caller.peer().address,
                    self.ids.uid.as_raw()
                );
            });
        }
    }

    /// Changes the effective ids. Unlike `setfsuid`, `setresuid` reports failure, and leaving root
    /// drops every effective capability without a further call. The thread keeps the ids in `kept`.
    fn switch_to(&self, target: &Ids, kept: IdGaps) -> rustix::io::Result<IdSwitch<'_>> {
        let kept = kept | target.gaps;
        let mut switch = IdSwitch {
            server: self,
            groups: false,
            gid: false,
            uid: false,
            capabilities: false,
            this_thread: PhantomData,
        };
        if !kept.contains(IdGaps::GROUPS) && target.groups != self.ids.groups {
            thread::set_thread_groups(&target.groups)?;
            switch.groups = true;
        }
        if !kept.contains(IdGaps::GID) && target.gid != self.ids.gid {
            thread::set_thread_res_gid(None, target.gid, None)?;
            switch.gid = true;
        }
        if !kept.contains(IdGaps::UID) && target.uid != self.ids.uid {
            if target.uid.is_root() && !thread::get_keep_capabilities()? {
                // Otherwise coming back from root would take the server's capabilities for good.
                thread::set_keep_capabilities(true)?;
            }
            thread::set_thread_res_uid(None, target.uid, None)?;
            switch.uid = true;
        }
        let kernel_dropped_them = self.kernel_drops_capabilities && switch.uid;
        let stays_root = self.ids.uid.is_root() && target.is_root();
        if !self.capabilities.effective.is_empty() && !kernel_dropped_them && !stays_root {
            switch.capabilities = true;
            if !target.is_root() {
                let mut dropped = self.capabilities;
                dropped.effective = CapabilitySet::empty();
                thread::set_capabilities(None, dropped)?;
            }
        }
        Ok(switch)
    }

    /// Runs `work` with as many of the caller's ids as this thread can take on.
    pub(crate) fn act_as<T>(
        &self,
        caller: &ExportCaller,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.act_keeping(caller, IdGaps::empty(), work)
    }

    /// Runs `work` with the caller's uid, no capabilities, and the server's gid and groups.
    pub(crate) fn act_as_user<T>(
        &self,
        caller: &ExportCaller,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.act_keeping(caller, IdGaps::GID | IdGaps::GROUPS, work)
    }

    /// Whether a thread has exactly the caller's rights already.
    pub(crate) fn are_those_of(&self, caller: &ExportCaller) -> bool {
        caller.is_root() && *caller.ids() == self.ids
    }

    fn act_keeping<T>(
        &self,
        caller: &ExportCaller,
        kept: IdGaps,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _switch = self
            .switch_to(caller.ids(), kept)
            .map_err(|errno| match errno {
                rustix::io::Errno::NOMEM => Error::Delay,
                _ => Error::Access,
            })?;
        work()
    }

    pub(crate) fn overflow_gid(&self) -> Option<u32> {
        self.gids.overflow_id()
    }
}

fn is_lent_to_all(squash: Squash, options: &Options) -> bool {
    squash == Squash::All && !options.names_anon_uid
}

/// Records what was changed on this thread, and puts it back when dropped.
struct IdSwitch<'a> {
    server: &'a ServerCredentials,
    groups: bool,
    gid: bool,
    uid: bool,
    capabilities: bool,
    this_thread: PhantomData<*const ()>,
}

impl IdSwitch<'_> {
    fn restore(&self) -> rustix::io::Result<()> {
        let own = &self.server.ids;
        if self.uid {
            thread::set_thread_res_uid(None, own.uid, None)?;
        }
        if self.capabilities {
            thread::set_capabilities(None, self.server.capabilities)?;
        }
        if self.gid {
            thread::set_thread_res_gid(None, own.gid, None)?;
        }
        if self.groups {
            thread::set_thread_groups(&own.groups)?;
        }
        Ok(())
    }
}

impl Drop for IdSwitch<'_> {
    fn drop(&mut self) {
        if let Err(errno) = self.restore() {
            // Going on would serve other clients with this one's rights.
            tracing::error!("cannot take back the server's own credentials: {errno}");
            std::process::abort();
        }
    }
}
