//! Which method serves which operation.

use nfs4_wire::{CreateHow, Fattr, Op, OpCode, Status};

use super::{Compound, OPERATIONS_PER_STEP};
use crate::request::Outcome;

/// A READDIR can meet new owners each time it is repeated. After this many they are sent as
/// numbers.
const MAX_REPEATS: usize = 3;

impl Compound<'_> {
    /// Whether the operation may need the name service, for owners' names.
    pub(super) fn needs_names(&self, op: &Op) -> bool {
        (self.idmap.uses_names() && reports_attributes(op)) || self.named_attributes(op).is_some()
    }

    fn named_attributes<'o>(&self, op: &'o Op) -> Option<&'o Fattr> {
        attributes_to_set(op).filter(|it| it.values.contains(&b'@') && self.current().is_ok())
    }

    /// Looks up the owners' names that an operation needs. A read-only operation runs first, and is
    /// repeated if it lacked any name.
    pub(super) async fn dispatch_with_names(&mut self, op: &Op) -> Outcome {
        let queue = self.connection.name_lookups();
        if let Some(attributes) = self.named_attributes(op) {
            self.idmap.fetch_ids_in(attributes, queue).await;
        }
        let start = self.reply.position();
        let mut left = if reports_attributes(op) {
            MAX_REPEATS
        } else {
            0
        };
        loop {
            let outcome = self.dispatch(&mut op.clone()).await;
            if left == 0 || !self.idmap.fetch_missing_names(queue).await {
                return outcome;
            }
            self.reply.truncate(start);
            left -= 1;
        }
    }

    /// Takes the operation out of `op`. As an argument it would be copied several times.
    pub(super) async fn dispatch(&mut self, op: &mut Op) -> Outcome {
        #[cfg(feature = "instruments")]
        let file = || self.handles.try_current().map(|it| it.handle.key());
        #[cfg(feature = "instruments")]
        let _gate = match self.service.settings.instruments.gate_before(op, file) {
            Some(entering) => Some(entering.await),
            None => None,
        };
        // A request's future is as large as its largest operation's, so all but the commonest are
        // boxed.
        match std::mem::replace(op, Op::Illegal) {
            Op::Access(args) => self.access(args).await,
            Op::Allocate(args) => Box::pin(self.allocate(args)).await,
            Op::BackchannelCtl(args) => self.backchannel_ctl(&args),
            Op::BindConnToSession(args) => self.bind_conn_to_session(&args),
            Op::Clone(args) => Box::pin(self.clone_range(args)).await,
            Op::Close(args) => self.close(args).await,
            Op::Commit(args) => self.commit(args).await,
            Op::Copy(args) => Box::pin(self.copy(args)).await,
            Op::Create(args) => Box::pin(self.create(args)).await,
            Op::CreateSession(args) => self.create_session(&args),
            Op::Deallocate(args) => Box::pin(self.deallocate(args)).await,
            Op::DelegReturn(args) => Box::pin(self.delegreturn(args)).await,
            Op::DestroyClientId(args) => Box::pin(self.destroy_clientid(&args)).await,
            Op::DestroySession(args) => self.destroy_session(&args),
            Op::ExchangeId(args) => self.exchange_id(&args),
            Op::FreeStateId(args) => self.free_stateid(&args),
            Op::GetAttr(args) => self.getattr(args).await,
            Op::GetDirDelegation(_) => Box::pin(self.get_dir_delegation()).await,
            Op::GetFh => self.getfh(),
            Op::GetXattr(args) => Box::pin(self.getxattr(args)).await,
            Op::IoAdvise(args) => Box::pin(self.io_advise(args)).await,
            Op::Link(args) => Box::pin(self.link(args)).await,
            Op::ListXattrs(args) => Box::pin(self.listxattrs(args)).await,
            Op::Lock(args) => Box::pin(self.lock(args)).await,
            Op::LockT(args) => Box::pin(self.lockt(args)).await,
            Op::LockU(args) => self.locku(args).await,
            Op::Lookup(args) => self.lookup(args).await,
            Op::LookupP => Box::pin(self.lookupp()).await,
            Op::NVerify(args) => Box::pin(self.nverify(args)).await,
            Op::OffloadCancel(args) => Box::pin(self.offload_cancel(args)).await,
            Op::OffloadStatus(args) => self.offload_status(&args),
            Op::Open(args) => self.open(args).await,
            Op::OpenConfirm(args) => Box::pin(self.open_confirm(args)).await,
            Op::OpenDowngrade(args) => Box::pin(self.open_downgrade(args)).await,
            Op::PutFh(args) => self.putfh(args).await,
            Op::PutPubFh | Op::PutRootFh => Box::pin(self.putrootfh()).await,
            Op::Read(args) => self.read(args).await,
            Op::ReadDir(args) => Box::pin(self.readdir(args)).await,
            Op::ReadLink => Box::pin(self.readlink()).await,
            Op::ReadPlus(args) => Box::pin(self.read_plus(args)).await,
            Op::ReclaimComplete(args) => Box::pin(self.reclaim_complete(&args)).await,
            Op::ReleaseLockOwner(args) => Box::pin(self.release_lockowner(args)).await,
            Op::Remove(args) => Box::pin(self.remove(args)).await,
            Op::RemoveXattr(args) => Box::pin(self.removexattr(args)).await,
            Op::Rename(args) => Box::pin(self.rename(args)).await,
            Op::Renew(args) => self.renew(&args),
            Op::RestoreFh => self.restorefh(),
            Op::SaveFh => self.savefh(),
            Op::SecInfo(args) => Box::pin(self.secinfo(args)).await,
            Op::SecInfoNoName(args) => Box::pin(self.secinfo_no_name(args)).await,
            Op::Seek(args) => Box::pin(self.seek(args)).await,
            Op::Sequence(args) => self.sequence(args),
            Op::SetAttr(args) => Box::pin(self.setattr(args)).await,
            Op::SetClientId(args) => self.setclientid(&args),
            Op::SetClientIdConfirm(args) => self.setclientid_confirm(&args),
            Op::SetXattr(args) => Box::pin(self.setxattr(args)).await,
            Op::TestStateId(args) => {
                if args.stateids.len() > OPERATIONS_PER_STEP as usize {
                    Box::pin(self.let_others_run()).await;
                }
                self.test_stateid(&args)
            }
            Op::Verify(args) => Box::pin(self.verify(args)).await,
            Op::Write(args) => self.write(args).await,
            // No client can have chosen SP4_SSV (RFC 8881 section 18.47.3).
            Op::NotOffered(OpCode::SET_SSV) => Err(Status::INVAL.into()),
            _ => Err(Status::NOTSUPP.into()),
        }
    }
}

fn reports_attributes(op: &Op) -> bool {
    matches!(
        op,
        Op::GetAttr(_) | Op::ReadDir(_) | Op::Verify(_) | Op::NVerify(_)
    )
}

fn attributes_to_set(op: &Op) -> Option<&Fattr> {
    match op {
        Op::Create(args) => Some(&args.attrs),
        Op::SetAttr(args) => Some(&args.attrs),
        Op::Open(args) => match args.create.as_ref()? {
            CreateHow::Unchecked(attrs) | CreateHow::Guarded(attrs) => Some(attrs),
            CreateHow::Exclusive41(_, attrs) => Some(attrs),
            CreateHow::Exclusive(_) => None,
        },
        _ => None,
    }
}
