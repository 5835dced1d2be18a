//! Making, joining and ending sessions.

use nfs4_state::{ChannelAttrs, ClientId, ConnectionId, CreateSession, SessionId};
use nfs4_wire::flags::create_session::{CONN_BACK_CHAN, CONN_RDMA, PERSIST};
use nfs4_wire::{
    BackchannelCtlArgs, BindConnToSessionArgs, BindConnToSessionResult, BoundDirection,
    CallbackSecurity, ChannelDirection, CreateSessionArgs, CreateSessionResult, DestroySessionArgs,
    Status,
};

use crate::callbacks::BackChannel;
use crate::nfs4::compound::Compound;
use crate::request::Outcome;
use crate::state::host::ClientChannel;

impl Compound<'_> {
    pub(super) fn connection_id(&self) -> ConnectionId {
        ConnectionId(self.task.owner.id)
    }

    pub(crate) fn create_session(&mut self, args: &CreateSessionArgs) -> Outcome {
        if args.flags & !(PERSIST | CONN_BACK_CHAN | CONN_RDMA) != 0 {
            return Err(Status::INVAL.into());
        }
        let request = CreateSession {
            client: ClientId(args.client_id),
            sequence: args.sequence_id,
            fore: from_wire(&args.fore_channel),
            back: from_wire(&args.back_channel),
            connection: self.connection_id(),
            back_channel: args.flags & CONN_BACK_CHAN != 0,
            channel: ClientChannel {
                peer: self.task.owner.peer,
                calls: BackChannel::for_session(self.minor(), args),
            },
        };
        self.state
            .check_client_protection(request.client, self.machine_principal().as_ref())?;
        let created = self
            .state
            .create_session(request, &self.principal()?, self.now)?;
        // After a retry, this is the channel of the first attempt.
        if let Some(channel) = self.state.session_channel(created.session) {
            channel.calls.set_session(created.session.0);
            if created.back_channel {
                channel.calls.bind(&self.task.owner);
            }
        }
        self.reply.put(&CreateSessionResult {
            session_id: created.session.0,
            sequence_id: created.sequence,
            flags: if created.back_channel {
                CONN_BACK_CHAN
            } else {
                0
            },
            fore_channel: to_wire(&created.fore),
            back_channel: to_wire(&created.back),
        });
        Ok(())
    }

    pub(crate) fn bind_conn_to_session(&mut self, args: &BindConnToSessionArgs) -> Outcome {
        let direction = match args.direction {
            ChannelDirection::FORE => BoundDirection::Fore,
            ChannelDirection::BACK => BoundDirection::Back,
            ChannelDirection::FORE_OR_BOTH | ChannelDirection::BACK_OR_BOTH => BoundDirection::Both,
            _ => return Err(Status::INVAL.into()),
        };

        let (session, connection) = (SessionId(args.session_id), self.connection_id());
        self.state
            .check_session_protection(session, self.machine_principal().as_ref())?;
        let channel = self
            .state
            .bind_conn_to_session(session, connection, self.now)?;
        match direction {
            BoundDirection::Fore => channel.calls.unbind(connection.0),
            _ => channel.calls.bind(&self.task.owner),
        }
        self.reply.put(&BindConnToSessionResult {
            session_id: args.session_id,
            direction,
            use_rdma: false,
        });
        Ok(())
    }

    pub(crate) fn backchannel_ctl(&mut self, args: &BackchannelCtlArgs) -> Outcome {
        // As in knfsd, a session's callbacks use no RPCSEC_GSS (RFC 8881 section 18.33.3).
        let is_gss = |security: &CallbackSecurity| matches!(security, CallbackSecurity::Gss(_));
        if args.callback_security.iter().any(is_gss) {
            return Err(Status::NOENT.into());
        }
        self.slot()?.channel().calls.control(args);
        Ok(())
    }

    pub(crate) fn destroy_session(&mut self, args: &DestroySessionArgs) -> Outcome {
        let session = SessionId(args.session_id);
        let is_own = self
            .slot
            .as_ref()
            .is_some_and(|slot| slot.result().session == session);
        if is_own && self.next_opcode().is_some() {
            return Err(Status::NOT_ONLY_OP.into());
        }
        self.state
            .check_session_protection(session, self.machine_principal().as_ref())?;
        Ok(self.state.destroy_session(session, self.connection_id())?)
    }
}

fn from_wire(attrs: &nfs4_wire::ChannelAttrs) -> ChannelAttrs {
    ChannelAttrs {
        max_request_size: attrs.max_request_size,
        max_response_size: attrs.max_response_size,
        max_response_size_cached: attrs.max_response_size_cached,
        max_operations: attrs.max_operations,
        max_requests: attrs.max_requests,
    }
}

fn to_wire(attrs: &ChannelAttrs) -> nfs4_wire::ChannelAttrs {
    nfs4_wire::ChannelAttrs {
        header_pad_size: 0,
        max_request_size: attrs.max_request_size,
        max_response_size: attrs.max_response_size,
        max_response_size_cached: attrs.max_response_size_cached,
        max_operations: attrs.max_operations,
        max_requests: attrs.max_requests,
        rdma_ird: None,
    }
}
