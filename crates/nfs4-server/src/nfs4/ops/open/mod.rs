//! OPEN (RFC 8881 section 18.16).

mod delegation;

use std::sync::Arc;

use nfs4_export::{CreateMode, EntryName, HashedVerifier, NewAttributes, OpenAccess, OpenIntent};
use nfs4_state::{Claim, ClientOwner, Error, OpenedBy, PendingOpen, Reservation, Share};
use nfs4_wire::flags::open_result;
use nfs4_wire::flags::share_access::*;

use super::*;
use crate::request::audited::Existing;
use crate::state::UncheckedOpen;
use delegation::WANT_FLAGS;

/// An exclusive create stores its verifier in these times. Listing them in `attrset` makes the
/// client reset them.
const VERIFIER_TIMES: Bitmap = Bitmap::of(&[attr::TIME_ACCESS, attr::TIME_MODIFY]);

/// The file that an OPEN has found or created.
struct FoundFile {
    node: Node,
    is_new: bool,
    /// Also set, with `is_new`, if a retried exclusive create finds the file that it made.
    existed: bool,
    must_truncate: bool,
    /// Set if only the client's record would let the creator reclaim this open.
    must_record: bool,
    change_info: ChangeInfo,
    attrs_set: Bitmap,
    flush: Flush,
    _creator: Option<Arc<()>>,
}

impl FoundFile {
    fn existing(node: Node) -> Self {
        Self {
            node,
            is_new: false,
            existed: true,
            must_truncate: false,
            must_record: false,
            change_info: ChangeInfo::default(),
            attrs_set: Bitmap::EMPTY,
            flush: Flush::ready(),
            _creator: None,
        }
    }
}

impl Compound<'_> {
    pub(crate) async fn open(&mut self, args: OpenArgs) -> Outcome {
        self.current()?;
        let (state, owner) = (self.state, &args.owner.owner);
        if self.minor() == 0 {
            let client = ClientId(args.owner.client_id);
            let begun = state.begin_open(client, owner, self.seqid(args.seqid)?, self.now);
            if !self.sequencing.hold_seqid(begun.await?) {
                return Ok(());
            }
        }
        let share = self.share(args.share_access, args.share_deny)?;
        let claim = match args.claim {
            OpenClaim::Previous(_) => Claim::Reclaim,
            OpenClaim::DelegateCur(stateid, _) | OpenClaim::DelegateCurFh(stateid) => {
                Claim::Delegated(self.stateid(stateid)?)
            }
            _ => Claim::New,
        };
        if claim == Claim::New {
            self.expect_delegation(&args, share);
        }
        let mut pending = state.admit_open(self.requester(), owner, claim).await?;
        if claim == Claim::Reclaim
            && args.create.is_none()
            && self.disk.is_unavailable(self.current()?).await
        {
            let reservation = self.reserve_without_file(&pending, share).await?;
            let delegation = self
                .delegate(&args, share, None, &pending, &reservation)
                .await;
            self.put_stateid(reservation.commit().stateid);
            self.audit_open(&args, Existing::Kept, Status::OK).await;
            self.put_open_result(&ChangeInfo::default(), 0, Bitmap::EMPTY, &delegation);
            return Ok(());
        }
        if let (OpenClaim::Null(name), Some(_)) = (&args.claim, &args.create)
            && let Err(refusal) = self.state.prepare_to_create(&mut pending, share).await
        {
            // The refusal does not apply to an existing file, which the owner may have open.
            Box::pin(self.find_file(name)).await.map_err(|_| refusal)?;
        }
        let mut found = self.find_or_create(&args, share, &pending).await?;
        let key = convert::file_key(found.node.key());
        if !found.existed {
            state.note_created(&mut pending, key);
        }
        // A reclaim, or an OPEN under a delegation, skips the checks that the caller is known to
        // have passed. The file's mode may have changed since.
        let passed = pending.permitted_access(key, self.current()?.caller.uid());
        if passed.contains(Modes::WRITE) && share.access.contains(Modes::WRITE) {
            self.current()?.caller.require_writable()?;
        }
        let must_check =
            |mode| !found.is_new && share.access.contains(mode) && !passed.contains(mode);
        let intent = OpenIntent {
            read: must_check(Modes::READ),
            write: must_check(Modes::WRITE),
            owner_override: found.is_new || claim != Claim::New,
        };
        let existing = match found.must_truncate {
            true => Existing::Truncated,
            false => Existing::Kept,
        };
        let reserved = async {
            let reservation = self.reserve(&pending, &found.node, share, intent).await?;
            if found.must_truncate {
                self.truncate(&found.node).await?;
                found.attrs_set.insert(attr::SIZE);
            }
            found.flush.await?;
            Outcome::Ok(reservation)
        };
        let reservation = match reserved.await {
            Ok(reservation) => reservation,
            Err(failure) => {
                // Dropped first, since the node would keep a removed file alive and its write
                // descriptor open.
                let file = found.node.handle().clone();
                drop(found.node);
                Box::pin(self.disk.release_descriptors(self.state, &file)).await;
                let status = failure.status_in(OpCode::OPEN, self.minor());
                self.audit_open(&args, existing, status).await;
                return Err(failure);
            }
        };
        self.audit_open(&args, existing, Status::OK).await;
        let delegation = self
            .delegate(&args, share, Some(&found.node), &pending, &reservation)
            .await;

        let mut flags = 0;
        let wants_one_stateid = args.share_access & WANT_OPEN_XOR_DELEGATION != 0;
        // A delegation cannot stand for a deny mode, nor for an open that the client already has.
        let stateid = if wants_one_stateid
            && delegation.stateid().is_some()
            && claim == Claim::New
            && share.deny == Modes::NONE
            && reservation.is_first()
        {
            drop(reservation);
            flags |= open_result::NO_OPEN_STATEID;
            nfs4_state::StateId::ANONYMOUS
        } else {
            let opened = reservation.commit();
            if opened.needs_confirm {
                flags |= open_result::CONFIRM;
            }
            opened.stateid
        };
        if found.must_record {
            // The open has been granted, so there is nothing to refuse.
            let _ = Box::pin(state.record_users(key, |_| false)).await;
        }
        self.handles.set_current_node(found.node);
        self.put_stateid(stateid);
        self.put_open_result(&found.change_info, flags, found.attrs_set, &delegation);
        Ok(())
    }

    /// Writes the part of the result that follows the stateid.
    fn put_open_result(
        &mut self,
        change: &ChangeInfo,
        mut flags: u32,
        set: Bitmap,
        delegation: &Delegation,
    ) {
        flags |= open_result::LOCKTYPE_POSIX;
        if self.minor() > 0 {
            flags |= open_result::MAY_NOTIFY_LOCK;
        }
        self.reply.put(change);
        self.reply.put(&flags);
        self.reply.put(&set);
        self.reply.put(delegation);
    }

    /// Reserves the share of a reclaim whose disk is unavailable, perhaps until after the grace
    /// period. Unless it is on record, permission is checked when the disk is back, and with each
    /// READ and WRITE.
    async fn reserve_without_file(
        &self,
        pending: &PendingOpen<'_, ServerHost>,
        share: Share,
    ) -> Outcome<Reservation<ServerHost>> {
        let current = self.current()?;
        if share.access.contains(Modes::WRITE) {
            current.caller.require_writable()?;
        }
        let mut reservation = self.state.reserve(pending, current.key(), share).await?;
        let clone_handle = || current.handle.clone();
        reservation.file().handle.get_or_init(clone_handle);
        let user = current.caller.uid();
        if (pending.permitted_access(current.key(), user)).contains(share.access) {
            reservation.permitted_to(self.opened_by(user, &current.handle));
        } else {
            let by = self.opened_by(UncheckedOpen::NO_USER, &current.handle);
            reservation.permitted_to(by);
            let (caller, access) = (current.caller.clone(), share.access);
            let open = UncheckedOpen { by, caller, access };
            reservation.file().unavailable.note_unchecked(open);
        }
        let file = reservation.file();
        self.service.sweeper.reopen_when_back(current.key(), file);
        Ok(reservation)
    }

    pub(super) fn opened_by(&self, user: u32, file: &Handle) -> OpenedBy {
        OpenedBy {
            user,
            export: file.export_id(),
            address: self.sender.peer().address.ip(),
        }
    }

    /// Reserves the share, and checks that the caller may have it.
    async fn reserve(
        &self,
        pending: &PendingOpen<'_, ServerHost>,
        node: &Node,
        share: Share,
        intent: OpenIntent,
    ) -> Outcome<Reservation<ServerHost>> {
        let (current, key) = (self.current()?, convert::file_key(node.key()));
        node.require_regular()?;
        let (exports, recent) = (self.exports, self.disk.recent_status());
        let check_open =
            |wait| exports.check_open_with(&current.caller, node, intent, recent, wait);
        let check = || self.disk.call(current, check_open);
        if share.deny == Modes::NONE {
            self.check_before_recall(current, node, intent).await?;
        } else {
            // A caller who will be refused must not hold a deny mode against others meanwhile.
            check().await?;
        }
        let mut deadline = self.retry_deadline();
        let mut reservation = loop {
            match self.state.reserve(pending, key, share).await {
                Err(Error::Delay) if deadline.wait_for_recalls(key).await => {}
                // ACCESS takes precedence over SHARE_DENIED, since a retry cannot cure it.
                Err(Error::ShareDenied) => {
                    check().await?;
                    return Err(Error::ShareDenied.into());
                }
                outcome => break outcome?,
            }
        };
        let file = reservation.file();
        file.handle.get_or_init(|| node.handle().clone());
        let access = convert::open_access(share.access);
        node.raise_open_access(access);
        node.note_client(self.requester().client_id().ok_or(Status::BAD_SEQID)?.0);
        // Checked after the reservation, so that this OPEN or a racing REMOVE sees the other.
        check().await?;
        self.sender
            .require_still_admitted(&current.handle, access == OpenAccess::Write)?;
        let open = |wait| self.exports.open_descriptor(node, access, wait);
        self.disk.call(current, open).await?;
        reservation.permitted_to(self.opened_by(current.caller.uid(), node.handle()));
        reservation.keep(node.creator_token(&current.caller));
        Ok(reservation)
    }

    /// Parses the share of an OPEN or OPEN_DOWNGRADE. From 4.1, `access` may carry WANT flags.
    pub(crate) fn share(&self, access: u32, deny: u32) -> Outcome<Share> {
        let want_flags = match self.minor() {
            0 => 0,
            1 => WANT_FLAGS,
            _ => WANT_FLAGS | WANT_DELEG_TIMESTAMPS | WANT_OPEN_XOR_DELEGATION,
        };
        require(access & WANT_DELEG_MASK <= WANT_CANCEL, Status::INVAL)?;
        Ok(Share::from_bits(access & !want_flags, deny)?)
    }

    async fn find_or_create(
        &self,
        args: &OpenArgs,
        share: Share,
        pending: &PendingOpen<'_, ServerHost>,
    ) -> Outcome<FoundFile> {
        let by_handle = matches!(
            args.claim,
            OpenClaim::Fh | OpenClaim::DelegateCurFh(_) | OpenClaim::DelegatePrevFh
        );
        let needs_4_1 = by_handle || matches!(args.create, Some(CreateHow::Exclusive41(..)));
        require(self.minor() > 0 || !needs_4_1, Status::BADXDR)?;
        match (&args.claim, &args.create) {
            (OpenClaim::Null(name), Some(how)) => {
                let saves_calls = args.share_access & WANT_OPEN_XOR_DELEGATION != 0;
                let creator = saves_calls.then(|| pending.client_owner());
                self.create_file(name, how, share, creator).await
            }
            (OpenClaim::Null(name), None) | (OpenClaim::DelegateCur(_, name), _) => {
                self.find_file(name).await
            }
            (OpenClaim::DelegatePrev(_) | OpenClaim::DelegatePrevFh, _) => {
                Err(Status::NOTSUPP.into())
            }
            (_, Some(_)) => Err(Status::INVAL.into()),
            (OpenClaim::Previous(_) | OpenClaim::Fh | OpenClaim::DelegateCurFh(_), None) => {
                Ok(FoundFile::existing(self.disk.node(self.current()?).await?))
            }
        }
    }

    async fn find_file(&self, name: &[u8]) -> Outcome<FoundFile> {
        let current = self.current()?;
        let (directory, name) = (self.disk.node(current).await?, Name::new(name)?);
        let (exports, caller, recent) = (self.exports, &current.caller, self.disk.recent_status());
        let find = |wait| exports.lookup_with_change(caller, &directory, name, recent, wait);
        let (node, change) = self.disk.call(current, find).await?;
        let mut found = FoundFile::existing(node);
        found.change_info = ChangeInfo {
            atomic: true,
            before: change,
            after: change,
        };
        Ok(found)
    }

    /// With `creator`, an exclusive create needs no SETATTR afterwards.
    async fn create_file(
        &self,
        name: &[u8],
        how: &CreateHow,
        share: Share,
        creator: Option<ClientOwner<'_>>,
    ) -> Outcome<FoundFile> {
        let none = Fattr::default();
        let (mut mode, asked) = match how {
            CreateHow::Unchecked(attrs) => (CreateMode::Unchecked, attrs),
            CreateHow::Guarded(attrs) => (CreateMode::Guarded, attrs),
            CreateHow::Exclusive(verifier) => (CreateMode::Exclusive(*verifier), &none),
            CreateHow::Exclusive41(verifier, attrs) => (CreateMode::Exclusive(*verifier), attrs),
        };
        let new = attributes::decode(asked, self.minor(), &self.idmap)?;
        let is_exclusive = matches!(mode, CreateMode::Exclusive(_));
        if is_exclusive && !asked.bitmap.is_subset(attributes::EXCLUSIVE_CREATE) {
            return Err(Status::INVAL.into());
        }
        let (caller, directory, may_wait) = self.current_on_worker().await?;
        if let (CreateHow::Exclusive41(verifier, _), Some(creator)) = (how, creator) {
            let creator = (creator.name, creator.verifier.0);
            let hashed = HashedVerifier::new(&directory, *verifier, creator);
            mode = hashed.map_or(mode, CreateMode::ExclusiveHashed);
        }
        let (exports, name) = (self.exports, Name::new(name)?);
        let changing = self.begin_directory_change(&directory, Precondition::Lacks(name), may_wait);
        let changing = changing.await?;
        let (entry, observer) = (EntryName::new(&directory, name), self.name_observer());
        let created = exports.create_file(caller, entry, mode, &new, observer, may_wait)?;
        self.end_directory_change(changing, created.directory_change.after);
        self.disk.recent_status().replace(created.status);
        let must_truncate = !created.is_new && new.size == Some(0);
        if must_truncate && !share.access.contains(Modes::WRITE) {
            return Err(Status::INVAL.into());
        }
        let mut attrs_set = attributes::applied_bitmap(created.applied, asked.bitmap);
        if matches!(mode, CreateMode::Exclusive(_)) {
            attrs_set = attrs_set | VERIFIER_TIMES;
        }
        Ok(FoundFile {
            must_record: created.is_new
                && exports.may_refuse_creator(caller, &created.node, may_wait),
            node: created.node,
            is_new: created.is_new,
            existed: created.existed,
            must_truncate,
            change_info: change_info(created.directory_change),
            attrs_set,
            flush: created.flush,
            _creator: created.creator,
        })
    }

    async fn truncate(&self, file: &Node) -> Outcome {
        let (caller, _, may_wait) = self.current_on_worker().await?;
        let empty = NewAttributes {
            size: Some(0),
            ..NewAttributes::default()
        };
        let exports = self.exports;
        let set = exports.set_attributes(caller, file, &empty, true, may_wait);
        set.result?;
        Ok(set.flush.await?)
    }
}
