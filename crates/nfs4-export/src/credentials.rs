//! Who a request acts as, and how a thread takes on that identity.

use crate::table::{Options, Peer, Squash};
use crate::{Error, Presence, Result};
use rustix::fs::{Gid, Mode, Uid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use smallvec::SmallVec;
use std::marker::PhantomData;

pub(crate) const NOBODY: u32 = 65534;
/// To the kernel this id means "leave as it is", which would leave a thread as root.
pub(crate) const NO_ID: u32 = u32::MAX;

/// The ids that a client claims under AUTH_SYS.
#[derive(Clone, Copy, Debug)]
pub struct WireCredentials<'a> {
    pub uid: u32,
    pub gid: u32,
    pub groups: &'a [u32],
}

/// Ids on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    uid: Uid,
    gid: Gid,
    groups: SmallVec<[Gid; 16]>,
}

impl Identity {
    pub(crate) fn squashed(options: &Options, claimed: Option<WireCredentials<'_>>) -> Self {
        let valid = |id| if id == NO_ID { NOBODY } else { id };
        let (anon_uid, anon_gid) = (valid(options.anon_uid), valid(options.anon_gid));
        let claimed = claimed
            .filter(|_| !matches!(options.squash, Squash::All))
            .unwrap_or(WireCredentials {
                uid: anon_uid,
                gid: anon_gid,
                groups: &[],
            });
        let squash_root = matches!(options.squash, Squash::Root);
        let map = |id, anon| {
            if id == NO_ID || (id == 0 && squash_root) {
                anon
            } else {
                id
            }
        };
        let group = |&gid: &u32| Gid::from_raw(map(gid, anon_gid));
        let gid = group(&claimed.gid);
        // Clients repeat the gid among the groups. An empty list spares two system calls.
        let groups = claimed.groups.iter().map(group).filter(|&it| it != gid);
        Self {
            uid: Uid::from_raw(map(claimed.uid, anon_uid)),
            gid,
            groups: groups.collect(),
        }
    }
}

/// An admitted client: the options that apply to it, and the host ids that it acts as.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) peer: Peer,
    options: Options,
    pub(crate) identity: Identity,
    /// Of the file that it was admitted to.
    pub presence: Presence,
}

impl Caller {
    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn uid(&self) -> u32 {
        self.identity.uid.as_raw()
    }

    pub fn gid(&self) -> u32 {
        self.identity.gid.as_raw()
    }

    /// Fails with `ReadOnly` unless the export lets this client change anything.
    pub fn require_writable(&self) -> Result<()> {
        if self.options.read_only {
            Err(Error::ReadOnly)
        } else {
            Ok(())
        }
    }
}

/// The server's own credentials, which every thread has between operations.
pub(crate) struct ServerCredentials {
    identity: Identity,
    capabilities: CapabilitySets,
    can_switch: bool,
    /// Whether capabilities outlast a change of id: if the server is not root, or under
    /// `SECBIT_NO_SETUID_FIXUP`.
    must_drop_capabilities: bool,
}

impl ServerCredentials {
    pub(crate) fn of_this_thread() -> rustix::io::Result<Self> {
        let mut server = Self {
            identity: Identity {
                uid: rustix::process::geteuid(),
                gid: rustix::process::getegid(),
                groups: rustix::process::getgroups()?.into(),
            },
            capabilities: thread::capabilities(None)?,
            can_switch: false,
            must_drop_capabilities: false,
        };
        let kernel_drops_them = server.identity.uid.is_root()
            && !thread::capabilities_secure_bits()?
                .contains(CapabilitiesSecureBits::NO_SETUID_FIXUP);
        server.must_drop_capabilities =
            !server.capabilities.effective.is_empty() && !kernel_drops_them;
        // A user namespace can grant the capabilities and yet map no other id.
        let nobody = Identity {
            uid: Uid::from_raw(NOBODY),
            gid: Gid::from_raw(NOBODY),
            groups: SmallVec::from_slice(&[Gid::from_raw(NOBODY)]),
        };
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        server.can_switch =
            server.capabilities.effective.contains(needed) && server.switch_to(&nobody).is_ok();
        Ok(server)
    }

    pub(crate) fn can_switch(&self) -> bool {
        self.can_switch
    }

    pub(crate) fn caller(
        &self,
        peer: &Peer,
        options: Options,
        claimed: Option<WireCredentials<'_>>,
    ) -> Caller {
        let identity = if self.can_switch {
            Identity::squashed(&options, claimed)
        } else {
            self.identity.clone()
        };
        Caller {
            peer: peer.clone(),
            options,
            identity,
            presence: Presence::Present,
        }
    }

    /// Runs `work` with the caller's ids on this thread. It must not nest or start a thread.
    pub(crate) fn act_as<T>(&self, caller: &Caller, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _switch = self
            .switch_to(&caller.identity)
            .map_err(|errno| match errno {
                rustix::io::Errno::NOMEM => Error::Delay,
                _ => Error::Access,
            })?;
        work()
    }

    /// Changes the effective ids. Unlike `setfsuid` that reports failure, and leaving root
    /// drops every effective capability without a further call.
    fn switch_to(&self, target: &Identity) -> rustix::io::Result<Switch<'_>> {
        let mut switch = Switch {
            server: self,
            groups: false,
            gid: false,
            uid: false,
            capabilities: false,
            this_thread: PhantomData,
        };
        if target.groups != self.identity.groups {
            thread::set_thread_groups(&target.groups)?;
            switch.groups = true;
        }
        if target.gid != self.identity.gid {
            thread::set_thread_res_gid(None, target.gid, None)?;
            switch.gid = true;
        }
        if target.uid != self.identity.uid {
            if target.uid.is_root() && !thread::get_keep_capabilities()? {
                // Otherwise coming back from root would take the server's capabilities for good.
                thread::set_keep_capabilities(true)?;
            }
            thread::set_thread_res_uid(None, target.uid, None)?;
            switch.uid = true;
        }
        if self.must_drop_capabilities {
            switch.capabilities = true;
            if !target.uid.is_root() {
                let effective = CapabilitySet::empty();
                thread::set_capabilities(
                    None,
                    CapabilitySets {
                        effective,
                        ..self.capabilities
                    },
                )?;
            }
        }
        Ok(switch)
    }
}

/// Records what was changed on this thread, and puts it back when dropped.
struct Switch<'a> {
    server: &'a ServerCredentials,
    groups: bool,
    gid: bool,
    uid: bool,
    capabilities: bool,
    this_thread: PhantomData<*const ()>,
}

impl Switch<'_> {
    fn restore(&self) -> rustix::io::Result<()> {
        let own = &self.server.identity;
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

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        if let Err(errno) = self.restore() {
            // Going on would serve other clients with this one's rights.
            tracing::error!("cannot take back the server's own credentials: {errno}");
            std::process::abort();
        }
    }
}

/// Lets this thread create files with exactly the mode that it asks for.
pub(crate) fn clear_umask() {
    thread_local!(static CLEARED: () = {
        // Where a sandbox forbids a umask of the thread's own, the whole process's is cleared.
        let _ = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS);
        rustix::process::umask(Mode::empty());
    });
    CLEARED.with(|()| ());
}
