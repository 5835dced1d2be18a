//! Which method serves which operation.

use nfs4_wire::{Op, OpCode, Status};

use super::{Compound, Outcome};

use crate::{Entering, IoOperation};

impl<'a> Compound<'a> {
    fn gate_before(&self, op: &Op) -> Option<Entering<'a>> {
        let instruments = &self.service.instruments;
        let operation = match op {
            Op::Read(_) | Op::ReadPlus(_) => IoOperation::Read,
            Op::Write(_) => IoOperation::Write,
            Op::Commit(_) => IoOperation::Commit,
            _ => {
                return Some(
                    instruments
                        .state_gate
                        .as_ref()
                        .filter(|_| changes_state(op))?
                        .enter(),
                );
            }
        };
        Some(
            instruments
                .io_gate
                .as_ref()?
                .enter(operation, self.current.as_ref()?.handle.key()),
        )
    }

    pub(super) async fn dispatch(&mut self, op: Op) -> Outcome {
        let _gate = match self.gate_before(&op) {
            Some(entering) => Some(entering.await),
            None => None,
        };
        match op {
            Op::Access(args) => self.access(args).await,
            Op::Allocate(args) => self.allocate(args).await,
            Op::BackchannelCtl(args) => self.backchannel_ctl(&args),
            Op::BindConnToSession(args) => self.bind_conn_to_session(&args),
            Op::Clone(args) => self.clone_range(args).await,
            Op::Close(args) => self.close(args).await,
            Op::Commit(args) => self.commit(args).await,
            Op::Copy(args) => self.copy(args).await,
            Op::Create(args) => self.create(args).await,
            Op::CreateSession(args) => self.create_session(&args),
            Op::Deallocate(args) => self.deallocate(args).await,
            Op::DelegReturn(args) => self.delegreturn(&args),
            Op::DestroyClientId(args) => self.destroy_clientid(&args).await,
            Op::DestroySession(args) => self.destroy_session(&args),
            Op::ExchangeId(args) => self.exchange_id(&args),
            Op::FreeStateId(args) => self.free_stateid(&args),
            Op::GetAttr(args) => self.getattr(args).await,
            Op::GetFh => self.getfh(),
            Op::GetXattr(args) => self.getxattr(args).await,
            Op::IoAdvise(args) => self.io_advise(args).await,
            Op::Link(args) => self.link(args).await,
            Op::ListXattrs(args) => self.listxattrs(args).await,
            Op::Lock(args) => self.lock(args).await,
            Op::LockT(args) => self.lockt(args).await,
            Op::LockU(args) => self.locku(args).await,
            Op::Lookup(args) => self.lookup(args).await,
            Op::LookupP => self.lookupp().await,
            Op::NVerify(args) => self.nverify(args).await,
            Op::OffloadCancel(args) => self.offload_cancel(args).await,
            Op::OffloadStatus(args) => self.offload_status(&args),
            Op::Open(args) => self.open(args).await,
            Op::OpenConfirm(args) => self.open_confirm(args).await,
            Op::OpenDowngrade(args) => self.open_downgrade(args).await,
            Op::PutFh(args) => self.putfh(args).await,
            Op::PutPubFh | Op::PutRootFh => self.putrootfh().await,
            Op::Read(args) => self.read(args).await,
            Op::ReadDir(args) => self.readdir(args).await,
            Op::ReadLink => self.readlink().await,
            Op::ReadPlus(args) => self.read_plus(args).await,
            Op::ReclaimComplete(args) => self.reclaim_complete(&args).await,
            Op::ReleaseLockOwner(args) => self.release_lock_owner(args).await,
            Op::Remove(args) => self.remove(args).await,
            Op::RemoveXattr(args) => self.removexattr(args).await,
            Op::Rename(args) => self.rename(args).await,
            Op::Renew(args) => self.renew(&args),
            Op::RestoreFh => self.restorefh(),
            Op::SaveFh => self.savefh(),
            Op::SecInfo(args) => self.secinfo(args).await,
            Op::SecInfoNoName(args) => self.secinfo_no_name(args).await,
            Op::Seek(args) => self.seek(args).await,
            Op::Sequence(args) => self.sequence(args),
            Op::SetAttr(args) => self.setattr(args).await,
            Op::SetClientId(args) => self.setclientid(&args),
            Op::SetClientIdConfirm(args) => self.setclientid_confirm(&args),
            Op::SetXattr(args) => self.setxattr(args).await,
            Op::TestStateId(args) => self.test_stateid(&args),
            Op::Verify(args) => self.verify(args).await,
            Op::Write(args) => self.write(args).await,
            // No client can have chosen SP4_SSV (RFC 8881 section 18.47.3).
            _ if op.opcode() == OpCode::SET_SSV => Err(Status::INVAL.into()),
            _ => Err(Status::NOTSUPP.into()),
        }
    }
}

fn changes_state(op: &Op) -> bool {
    matches!(
        op,
        Op::Open(_)
            | Op::OpenConfirm(_)
            | Op::OpenDowngrade(_)
            | Op::Close(_)
            | Op::Lock(_)
            | Op::LockT(_)
            | Op::LockU(_)
            | Op::ReleaseLockOwner(_)
            | Op::DelegReturn(_)
            | Op::FreeStateId(_)
            | Op::Renew(_)
            | Op::SetClientId(_)
            | Op::SetClientIdConfirm(_)
            | Op::ExchangeId(_)
            | Op::CreateSession(_)
            | Op::DestroyClientId(_)
            | Op::ReclaimComplete(_)
    )
}
