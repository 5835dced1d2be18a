//! What the server has handed out. None of it can be guessed, so the input picks from these.

use nfs4_wire::{FileHandle, GetDirDelegationResult, Locker, Op, OpResult, StateId};

#[derive(Default)]
pub struct Known {
    pub handles: Vec<FileHandle>,
    pub stateids: Vec<StateId>,
}

impl Known {
    /// The latest handle, or one that is `age` older.
    pub fn handle(&self, age: usize) -> &FileHandle {
        &self.handles[self.handles.len().saturating_sub(age + 1)]
    }

    pub fn fill_in(&self, op: &mut Op, client_id: u64) {
        let stateid = match op {
            Op::PutFh(args) if args.handle.len() < 4 => {
                return args.handle = self.handle(args.handle.len()).clone();
            }
            // The server must not call any other program's port.
            Op::SetClientId(args) => return args.callback_address = Default::default(),
            Op::Open(args) => return args.owner.client_id = client_id,
            Op::LockT(args) => return args.owner.client_id = client_id,
            Op::Lock(args) => match &mut args.locker {
                Locker::New(new) => {
                    new.owner.client_id = client_id;
                    &mut new.open_stateid
                }
                Locker::Existing(known) => &mut known.lock_stateid,
            },
            Op::Close(args) => &mut args.stateid,
            Op::DelegReturn(args) => &mut args.stateid,
            Op::FreeStateId(args) => &mut args.stateid,
            Op::LockU(args) => &mut args.stateid,
            Op::OpenConfirm(args) => &mut args.stateid,
            Op::OpenDowngrade(args) => &mut args.stateid,
            Op::Read(args) => &mut args.stateid,
            Op::SetAttr(args) => &mut args.stateid,
            Op::Write(args) => &mut args.stateid,
            _ => return,
        };
        if let Some(&known) = self.stateids.iter().rev().nth(stateid.seqid as usize) {
            *stateid = known;
        }
    }

    pub fn learn(&mut self, result: OpResult) {
        match result {
            OpResult::GetFh(result) => self.handles.push(result.handle),
            OpResult::Open(result) => self.stateids.extend(
                [result.stateid]
                    .into_iter()
                    .chain(result.delegation.stateid()),
            ),
            OpResult::OpenConfirm(result) => self.stateids.push(result.stateid),
            OpResult::Lock(result) => self.stateids.push(result.stateid),
            OpResult::GetDirDelegation(GetDirDelegationResult::Granted(it)) => {
                self.stateids.push(it.stateid);
            }
            _ => {}
        }
    }
}
