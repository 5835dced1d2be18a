//! Where in a COMPOUND an operation may appear, and how large the reply may grow.

use nfs4_wire::record::MARK_SIZE;
use nfs4_wire::{OpCode, Status};

use super::Compound;
use crate::limits::ServerLimits;
use crate::request::require;

/// The size of the longest result that holds only a failure, which is SETATTR's.
const LONGEST_REFUSAL: usize = 12;

/// How far the reply may grow, and the status for going beyond that.
pub(super) struct ReplyLimit {
    end: usize,
    status: Status,
}

impl ReplyLimit {
    fn new(bytes: usize, status: Status) -> Self {
        let end = bytes + MARK_SIZE;
        Self { end, status }
    }

    pub(super) fn without_session(limits: &ServerLimits, minor: u32) -> Self {
        match minor {
            0 => Self::new(limits.record_bytes(), Status::RESOURCE),
            _ => Self::new(limits.record_bytes(), Status::REP_TOO_BIG),
        }
    }
}

impl Compound<'_> {
    pub(super) fn check_rules(&self, opcode: OpCode) -> Result<(), Status> {
        require(opcode != OpCode::ILLEGAL, Status::OP_ILLEGAL)?;
        if self.minor() > 0 {
            self.check_session_rules(opcode)?;
        } else if self.operations.header().op_count > self.service.settings.limits.operations() {
            return Err(Status::RESOURCE);
        }
        let current = self.handles.try_current();
        let ignores_flavor = matches!(
            opcode,
            OpCode::SECINFO
                | OpCode::SECINFO_NO_NAME
                | OpCode::LOOKUP
                | OpCode::LOOKUPP
                | OpCode::PUTFH
                | OpCode::PUTROOTFH
                | OpCode::PUTPUBFH
        );
        if !ignores_flavor && current.is_some_and(|it| it.needs_other_flavor) {
            return Err(Status::WRONGSEC);
        }
        if current.is_some_and(|it| it.absent().is_some()) && needs_presence(opcode) {
            return Err(Status::MOVED);
        }
        self.require_reply_space(result_size_if_it_has_effects(opcode))
    }

    /// RFC 8881 sections 2.10.6.1.3 and 15.1.3.
    fn check_session_rules(&self, opcode: OpCode) -> Result<(), Status> {
        let is_alone = self.operations.header().op_count == 1;
        let is_first = self.operations.started() == 1;
        match opcode {
            OpCode::SEQUENCE if is_first => Ok(()),
            OpCode::SEQUENCE => Err(Status::SEQUENCE_POS),
            OpCode::BIND_CONN_TO_SESSION if !is_alone => Err(Status::NOT_ONLY_OP),
            OpCode::BIND_CONN_TO_SESSION
            | OpCode::EXCHANGE_ID
            | OpCode::CREATE_SESSION
            | OpCode::DESTROY_SESSION
            | OpCode::DESTROY_CLIENTID
                if is_first =>
            {
                require(is_alone, Status::NOT_ONLY_OP)
            }
            _ if is_first => Err(Status::OP_NOT_IN_SESSION),
            _ if opcode.is_minor_0_only() => Err(Status::NOTSUPP),
            _ if self.sequencing.is_uncached_retry() => Err(Status::RETRY_UNCACHED_REP),
            _ => Ok(()),
        }
    }

    /// Follows SEQUENCE.
    pub(super) fn adopt_session_reply_limit(&mut self) {
        let Some(limits) = self.sequencing.try_slot().map(|slot| slot.limits()) else {
            return;
        };
        let (any, cached) = (limits.max_response_size, limits.max_response_size_cached);
        self.reply_limit = match self.sequencing.caches_reply() && cached < any {
            true => ReplyLimit::new(cached as usize, Status::REP_TOO_BIG_TO_CACHE),
            false => ReplyLimit::new(any as usize, Status::REP_TOO_BIG),
        };
    }

    /// Where the running operation's result must end, so that the next one can still be refused
    /// within the limit (RFC 8881 section 2.10.6.4).
    fn end_of_space(&self) -> usize {
        let refusal = match self.operations.next_opcode() {
            None => 0,
            Some(OpCode::SETATTR) => LONGEST_REFUSAL,
            Some(_) => 8,
        };
        self.reply_limit.end.saturating_sub(refusal)
    }

    /// How many more bytes fit in the reply.
    pub(crate) fn reply_space(&self) -> usize {
        self.end_of_space().saturating_sub(self.reply.position())
    }

    /// No result follows a failure, so a failure may use all the remaining space.
    pub(super) fn check_size_of_failure(&self) -> Result<(), Status> {
        let ReplyLimit { end, status } = self.reply_limit;
        require(self.reply.position() <= end, status)
    }

    #[inline]
    pub(crate) fn require_reply_space(&self, bytes: usize) -> Result<(), Status> {
        let ReplyLimit { end, status } = self.reply_limit;
        if self.reply.position() + bytes + LONGEST_REFUSAL <= end {
            return Ok(());
        }
        // SEQUENCE has advanced its slot, so it must succeed; the next operation is refused.
        let is_sequence = self.operations.started() == 1 && self.sequencing.try_slot().is_some();
        let fits = self.reply.position() + bytes <= self.end_of_space();
        require(fits || is_sequence, status)
    }
}

/// Whether an operation is refused while the current file system is absent (RFC 8881 section 11.3).
fn needs_presence(opcode: OpCode) -> bool {
    let depends_on_arguments = matches!(
        opcode,
        OpCode::GETATTR | OpCode::VERIFY | OpCode::NVERIFY | OpCode::RECLAIM_COMPLETE
    );
    let ignores_current_handle = matches!(
        opcode,
        OpCode::PUTFH
            | OpCode::PUTROOTFH
            | OpCode::PUTPUBFH
            | OpCode::RESTOREFH
            | OpCode::DELEGPURGE
            | OpCode::RENEW
            | OpCode::SETCLIENTID
            | OpCode::SETCLIENTID_CONFIRM
            | OpCode::RELEASE_LOCKOWNER
            | OpCode::BACKCHANNEL_CTL
            | OpCode::EXCHANGE_ID
            | OpCode::CREATE_SESSION
            | OpCode::DESTROY_SESSION
            | OpCode::DESTROY_CLIENTID
            | OpCode::FREE_STATEID
            | OpCode::TEST_STATEID
            | OpCode::GETDEVICEINFO
            | OpCode::SET_SSV
    );
    !depends_on_arguments && !ignores_current_handle
}

/// The space that must be free before an operation with side effects runs, so that it can report
/// them.
fn result_size_if_it_has_effects(opcode: OpCode) -> usize {
    match opcode {
        OpCode::EXCHANGE_ID | OpCode::OPEN => 128,
        OpCode::CREATE_SESSION | OpCode::COPY => 80,
        OpCode::CREATE | OpCode::RENAME | OpCode::GET_DIR_DELEGATION => 40,
        OpCode::LINK | OpCode::REMOVE | OpCode::SETXATTR | OpCode::REMOVEXATTR => 20,
        OpCode::CLOSE
        | OpCode::LOCK
        | OpCode::LOCKU
        | OpCode::OPEN_CONFIRM
        | OpCode::OPEN_DOWNGRADE
        | OpCode::SETATTR
        | OpCode::SETCLIENTID
        | OpCode::WRITE => 16,
        _ => 0,
    }
}
