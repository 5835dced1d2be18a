//! The delegation that comes with an OPEN.

use std::sync::Arc;

use nfs4_export::policy::Transport;
use nfs4_export::{Excludes, FileLease, PinUse};
use nfs4_state::delegation::Withheld;
use nfs4_state::{PendingOpen, Reservation, Share};
use nfs4_wire::flags::ace_type;
use nfs4_wire::flags::share_access::*;

use super::*;
use crate::nfs4::ops::setattr::is_program;
use crate::state::DelegationData;

/// The flags with which a client asks for or declines delegations, from 4.1 on.
pub(super) const WANT_FLAGS: u32 =
    WANT_DELEG_MASK | WANT_SIGNAL_DELEG_WHEN_RESRC_AVAIL | WANT_PUSH_DELEG_WHEN_UNCONTENDED;

/// Linux never does. A client that does is taken to prefer a short wait to going without.
fn asks_for_delegation(args: &OpenArgs) -> bool {
    let want = args.share_access & WANT_DELEG_MASK;
    matches!(want, WANT_READ_DELEG | WANT_WRITE_DELEG | WANT_ANY_DELEG)
}

impl Compound<'_> {
    /// Starts to put a delegation on the client's record, which this OPEN will not wait for.
    pub(super) fn expect_delegation(&self, args: &OpenArgs, share: Share) {
        let want = args.share_access & WANT_DELEG_MASK;
        if !asks_for_delegation(args)
            && !matches!(want, WANT_NO_DELEG | WANT_CANCEL)
            && self.exports.takes_leases()
            && self.kind_to_offer(args, share, want).is_some()
        {
            self.state.expect_delegation(self.requester());
        }
    }

    /// The last step of OPEN, which can no longer fail. A reclaim has no node while its disk is
    /// unavailable.
    pub(super) async fn delegate(
        &self,
        args: &OpenArgs,
        share: Share,
        node: Option<&Node>,
        pending: &PendingOpen<'_, ServerHost>,
        reservation: &Reservation<ServerHost>,
    ) -> Delegation {
        let want = args.share_access & WANT_DELEG_MASK;
        let why_not = match (want, self.kind_to_offer(args, share, want)) {
            (WANT_NO_DELEG, _) => WhyNoDelegation::NotWanted,
            (WANT_CANCEL, _) => WhyNoDelegation::Cancelled,
            (_, None) => WhyNoDelegation::Resource(false),
            (_, Some(kind)) => match self.grant(args, kind, node, pending, reservation).await {
                Ok(delegation) => return delegation,
                Err(Withheld::Contention) => WhyNoDelegation::Contention(false),
                Err(_) => WhyNoDelegation::Resource(false),
            },
        };
        // A client that says what it wants is told why it gets nothing (RFC 8881 section 18.16.3).
        match args.share_access & WANT_FLAGS {
            0 => Delegation::None,
            _ => Delegation::NoneExt(why_not),
        }
    }

    /// As in knfsd, 4.0 gets no write delegation: its GETATTR does not say who is asking.
    fn kind_to_offer(&self, args: &OpenArgs, share: Share, want: u32) -> Option<LockKind> {
        let is_write = match args.claim {
            OpenClaim::Previous(DelegationType::READ | DelegationType::READ_ATTRS) => false,
            OpenClaim::Previous(DelegationType::WRITE | DelegationType::WRITE_ATTRS) => true,
            OpenClaim::Null(_) | OpenClaim::Fh => match share.access {
                Modes::READ => false,
                // A writer keeps its cache, so that reading back what it wrote takes no call.
                Modes::WRITE | Modes::BOTH if want != WANT_READ_DELEG => true,
                _ => return None,
            },
            _ => return None,
        };
        let may_offer = self.minor() > 0 || (!is_write && self.may_call_back_in_clear());
        let (kind, is_reclaim) = (
            convert::lock_kind(is_write),
            matches!(args.claim, OpenClaim::Previous(_)),
        );
        (may_offer && (is_reclaim || !self.would_hide_opens(kind))).then_some(kind)
    }

    /// A 4.0 callback has a connection of its own, without TLS, and a recall would expose the
    /// filehandle.
    fn may_call_back_in_clear(&self) -> bool {
        self.current().is_ok_and(|current| {
            let allowed = current.caller.options().transports;
            allowed == Default::default() || allowed.names(Transport::Plain)
        })
    }

    fn delegates_timestamps(&self, args: &OpenArgs) -> bool {
        let is_wanted = args.share_access & WANT_DELEG_TIMESTAMPS != 0;
        match args.claim {
            OpenClaim::Previous(DelegationType::READ_ATTRS | DelegationType::WRITE_ATTRS) => {
                self.minor() > 1
            }
            OpenClaim::Previous(_) => false,
            _ => is_wanted && self.service.settings.delegated_timestamps,
        }
    }

    async fn grant(
        &self,
        args: &OpenArgs,
        kind: LockKind,
        node: Option<&Node>,
        pending: &PendingOpen<'_, ServerHost>,
        reservation: &Reservation<ServerHost>,
    ) -> Result<Delegation, Withheld> {
        let is_reclaim = matches!(args.claim, OpenClaim::Previous(_));
        let can_be_leased = node.is_some_and(|node| self.exports.can_be_leased(node));
        if !can_be_leased && !is_reclaim {
            return Err(Withheld::Resource);
        }
        let handle = match node {
            Some(node) => node.handle(),
            None => &self.current().map_err(|_| Withheld::Resource)?.handle,
        };
        let state = self.state;
        let by_name = self.current().ok();
        let directory = by_name.filter(|_| matches!(args.claim, OpenClaim::Null(_)));
        let directory = directory.map(|it| it.key());
        if asks_for_delegation(args) {
            let recorded = state.record_delegation(pending, reservation, kind);
            Box::pin(self.retry_deadline().wait_for(recorded)).await;
        }
        let offer = state.offer_delegation_in(directory, pending, reservation, kind, handle)?;
        let pin = node.filter(|_| !is_reclaim);
        if pin.is_some_and(|node| self.exports.is_being_released(node)) {
            return Err(Withheld::Contention);
        }
        let pin = pin.map(|node| node.pin_for(PinUse::Delegation));
        let _pin = pin.transpose().map_err(|_| Withheld::Resource)?;
        let client = self.requester().client_id().ok_or(Withheld::Resource)?;
        let may_wait = self.disk.move_to(handle).await;
        let excludes = match kind {
            LockKind::Read => Excludes::Writers,
            LockKind::Write => Excludes::Everyone,
        };
        let leasable = node.filter(|_| can_be_leased);
        let lease =
            leasable.and_then(|node| self.exports.take_lease(node, excludes, may_wait).ok());
        let timestamps = self.delegates_timestamps(args);
        if !is_reclaim && lease.as_ref().is_none_or(|lease| lease.is_broken()) {
            return Err(Withheld::Contention);
        }
        // The client caches the name under the delegation, so it must still lead to this file.
        if let (OpenClaim::Null(name), Some(lease)) = (&args.claim, &lease)
            && self.leads_to(name, lease, may_wait).await != Some(true)
        {
            return Err(Withheld::Contention);
        }
        let recent = self.disk.recent_status();
        let file = node.map(|node| self.exports.attributes_with(node, recent, may_wait.into()));
        let file = file.transpose().map_err(|_| Withheld::Contention)?;
        let is_write = kind == LockKind::Write;
        if is_write && !is_reclaim && file.as_ref().is_some_and(|it| is_program(it.mode)) {
            return Err(Withheld::Resource);
        }
        let (fileid, change) = file.map_or((handle.key().inode, 0), |it| (it.fileid, it.change));
        let delegated = DelegationData {
            lease: lease.map(Arc::new).into(),
            directory_watch: None.into(),
            _mark: is_write.then(|| self.service.write_delegated.mark(fileid)),
            _charge: self.service.pins.charge_delegation(client),
            change,
            timestamps,
        };
        let stateid = convert::to_wire(offer.grant(delegated).ok_or(Withheld::Contention)?);
        Ok(on_the_wire(stateid, kind, is_reclaim, timestamps))
    }

    /// Whether a name in the current directory leads to the leased file.
    async fn leads_to(&self, name: &[u8], lease: &FileLease, may_wait: MayWait) -> Option<bool> {
        let (current, file) = (self.current().ok()?, lease.node());
        if current.handle.file_system_index() == file.handle().file_system_index() {
            let (directory, name) = (self.disk.node(current).await.ok()?, Name::new(name).ok()?);
            if self.exports.is_named(lease, &directory, name, may_wait) {
                return Some(true);
            }
        }
        Some(Box::pin(self.find(name)).await.ok()?.key() == file.key())
    }
}

fn on_the_wire(stateid: StateId, kind: LockKind, recall: bool, timestamps: bool) -> Delegation {
    // This ACE grants nothing, so the client asks with ACCESS.
    let permissions = Ace {
        kind: ace_type::ACCESS_ALLOWED,
        flags: 0,
        access_mask: 0,
        who: bytes::Bytes::new(),
    };
    let read = ReadDelegation {
        stateid,
        recall,
        permissions: permissions.clone(),
    };
    // No space is set aside, so the client must flush at close and learn of a full disk.
    let write = WriteDelegation {
        stateid,
        recall,
        space_limit: SpaceLimit::Size(0),
        permissions,
    };
    match (kind, timestamps) {
        (LockKind::Read, false) => Delegation::Read(read),
        (LockKind::Read, true) => Delegation::ReadAttrs(read),
        (LockKind::Write, false) => Delegation::Write(write),
        (LockKind::Write, true) => Delegation::WriteAttrs(write),
    }
}
