//! Host names, netgroups, users and groups, looked up on threads of their own.
//!
//! [`NameService`] has one cache (`cache.rs`) for each kind of question. Each is a sharded map.

mod cache;

use std::ffi::CString;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nfs4_export::policy::{NoAnswer, PeerNames, noting_outage};
use nfs4_export::{Exports, Threads};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use tokio::runtime::Handle;

use cache::{AnswerCache, LookupResult};

pub(crate) use cache::LookupQueue;

/// A user's groups, or `None` for a uid that is not known.
type Groups = Option<Vec<u32>>;

pub(crate) struct NameService {
    /// By address and scope, with no port.
    hosts: AnswerCache<SocketAddr, PeerNames>,
    groups: AnswerCache<u32, Groups>,
    names: AnswerCache<(IdKind, u32), Option<String>>,
    ids: AnswerCache<(IdKind, String), Option<u32>>,
    /// Counts the reloads. After each, users and groups are looked up again.
    generation: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IdKind {
    User,
    Group,
}

impl NameService {
    pub(crate) fn new(runtime: &Handle, threads: &Threads) -> Self {
        Self {
            hosts: AnswerCache::new(runtime, threads),
            groups: AnswerCache::new(runtime, threads),
            names: AnswerCache::new(runtime, threads),
            ids: AnswerCache::new(runtime, threads),
            generation: AtomicU64::new(0),
        }
    }

    /// A client's host names and netgroups. They may be incomplete; the export rules decide whether
    /// the client must then wait.
    pub(crate) async fn names(
        &self,
        mut address: SocketAddr,
        exports: &Exports,
    ) -> Option<Arc<PeerNames>> {
        address.set_port(0);
        let question = || {
            let naming = exports.name_queries(Clone::clone);
            move |last: Option<&PeerNames>| {
                let (names, failure) = naming.look_up(address, last);
                let value = Some(names);
                LookupResult { value, failure }
            }
        };
        let generation = exports.name_queries(|naming| naming.generation);
        self.hosts.get(address, generation, None, question).await
    }

    /// Returns `None` if the name service has never answered for this uid.
    pub(crate) async fn groups(&self, uid: u32, queue: &LookupQueue) -> Option<Arc<Groups>> {
        let ask = move |_: Option<&_>| groups_of(uid).into();
        let generation = self.generation();
        self.groups.get(uid, generation, Some(queue), || ask).await
    }

    /// Fetches the name of an id, for [`Self::known_name`] to return.
    pub(crate) async fn name(&self, kind: IdKind, id: u32, queue: &LookupQueue) {
        let ask = move |last: Option<&Option<String>>| {
            let found = match kind {
                IdKind::User => User::from_uid(id.into()).map(|it| it.map(|user| user.name)),
                IdKind::Group => Group::from_gid(id.into()).map(|it| it.map(|group| group.name)),
            };
            let no_answer = |&errno| NoAnswer::new(format_args!("id {id}"), errno);
            let failure = found.as_ref().err().map(no_answer);
            // An owner without a name travels as its number, which means the same.
            let value = Some(found.unwrap_or_else(|_| last.cloned().flatten()));
            LookupResult { value, failure }
        };
        let (key, generation) = ((kind, id), self.generation());
        self.names.get(key, generation, Some(queue), || ask).await;
    }

    /// The last answer, and whether it is fresh.
    pub(crate) fn known_name(&self, kind: IdKind, id: u32) -> Option<(Arc<Option<String>>, bool)> {
        self.names.known(&(kind, id), self.generation())
    }

    /// Returns `None` if the name is unknown, or the name service has never answered for it.
    pub(crate) async fn id(&self, kind: IdKind, name: &str, queue: &LookupQueue) -> Option<u32> {
        let owned = name.to_owned();
        let ask = move |_: Option<&_>| {
            let found = match kind {
                IdKind::User => User::from_name(&owned).map(|it| it.map(|it| it.uid.into())),
                IdKind::Group => Group::from_name(&owned).map(|it| it.map(|it| it.gid.into())),
            };
            let no_answer = |errno| NoAnswer::new(format_args!("{owned:?}"), errno);
            found.map_err(no_answer).into()
        };
        let (key, generation) = ((kind, name.into()), self.generation());
        *self.ids.get(key, generation, Some(queue), || ask).await?
    }

    pub(crate) fn known_id(&self, kind: IdKind, name: &str) -> Option<Arc<Option<u32>>> {
        Some(self.ids.known(&(kind, name.into()), self.generation())?.0)
    }

    pub(crate) fn forget_old_answers(&self) {
        self.names.make_room();
        self.ids.make_room();
        self.hosts.make_room();
        self.groups.make_room();
    }

    /// Makes all users and groups stale. Their last answers stay, in case the next lookup fails.
    pub(crate) fn forget_users(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }
}

fn groups_of(uid: u32) -> Result<Groups, NoAnswer> {
    let groups = User::from_uid(Uid::from_raw(uid))
        .and_then(|user| user.as_ref().map(all_groups).transpose());
    groups.map_err(|errno| NoAnswer::new(format_args!("the groups of uid {uid}"), errno))
}

/// Fails rather than give only some of a user's groups.
pub(crate) fn all_groups(user: &User) -> nix::Result<Vec<u32>> {
    const UNUSED_GID: Gid = Gid::from_raw(u32::MAX - 2);
    let name = CString::new(&*user.name).map_err(|_| nix::errno::Errno::EINVAL)?;
    // `getgrouplist` silently leaves out a source that fails. The search for a group that does not
    // exist reaches the same sources, and does report the failure.
    let sources_answer = || Group::from_gid(UNUSED_GID);
    sources_answer()?;
    let (groups, outage) = noting_outage(|| getgrouplist(&name, user.gid));
    let groups = outage.map_or(groups, Err)?;
    sources_answer()?;
    Ok(groups.into_iter().map(u32::from).collect())
}
