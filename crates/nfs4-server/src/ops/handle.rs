//! PUTFH, PUTROOTFH, GETFH, SAVEFH and RESTOREFH.

use nfs4_export::Presence;
use nfs4_wire::{OpCode, PutFhArgs, Status};

use crate::compound::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) async fn putfh(&mut self, args: PutFhArgs) -> Outcome {
        self.put_handle(&args.handle)?;
        // State must be let go even if a local program has removed its file.
        let lets_go = matches!(
            self.next_opcode(),
            Some(OpCode::CLOSE | OpCode::LOCKU | OpCode::DELEGRETURN)
        );
        match self.current()?.caller.presence {
            Presence::Present if !lets_go => self.resolve_current().await,
            Presence::Present | Presence::Absent(_) => Ok(()),
            Presence::Doubtful => match Box::pin(self.settle_presence()).await {
                Err(failure) if lets_go && failure.status == Status::STALE => Ok(()),
                settled => settled,
            },
        }
    }

    pub(crate) async fn putrootfh(&mut self) -> Outcome {
        self.enter(self.exports.root(&self.sender.peer))?;
        self.resolve_current().await
    }

    pub(crate) fn getfh(&mut self) -> Outcome {
        let current = self.current.as_ref().ok_or(Status::NOFILEHANDLE)?;
        self.reply.put_opaque(current.handle.as_bytes());
        Ok(())
    }

    pub(crate) fn savefh(&mut self) -> Outcome {
        self.saved = Some(self.current()?.clone());
        Ok(())
    }

    pub(crate) fn restorefh(&mut self) -> Outcome {
        if self.saved.is_none() && self.minor() == 0 {
            return Err(Status::RESTOREFH.into());
        }
        self.current = Some(self.saved()?.clone());
        Ok(())
    }
}
