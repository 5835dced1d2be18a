//! CREATE_SESSION (RFC 8881 section 18.36).

use nfs4_state::{ChannelAttrs, ConnectionId, CreateSession};
use nfs4_wire::flags::create_session::{CONN_BACK_CHAN, CONN_RDMA, PERSIST};

use super::*;
use crate::callbacks::BackChannel;

impl Compound<'_> {
    pub(super) fn connection_id(&self) -> ConnectionId {
        ConnectionId(self.connection.id)
    }

    pub(crate) fn create_session(&mut self, args: &CreateSessionArgs) -> Outcome {
        let unknown_flags = args.flags & !(PERSIST | CONN_BACK_CHAN | CONN_RDMA);
        require(unknown_flags == 0, Status::INVAL)?;
        let request = CreateSession {
            client: ClientId(args.client_id),
            sequence: args.sequence_id,
            fore: from_wire(&args.fore_channel),
            back: from_wire(&args.back_channel),
            connection: self.connection_id(),
            back_channel: args.flags & CONN_BACK_CHAN != 0,
            channel: ClientChannel {
                peer: self.connection.peer,
                calls: BackChannel::for_session(self.minor(), args),
            },
        };
        // WRONG_CRED comes before the refusal of an address that no export admits.
        let machine = self.sender.machine_principal();
        self.state
            .check_client_protection(request.client, machine.as_ref())?;
        let principal = self.sender.principal()?;
        let credentials = self.sender.credentials(&principal);
        let created = self.state.create_session(request, credentials, self.now)?;
        let has_back = created.back_channel;
        // After a retry, this is the channel of the first attempt.
        if let Some(channel) = self.state.clients().session_channel(created.session) {
            channel.calls.set_session(created.session.0);
            if has_back {
                channel.calls.bind(self.connection);
            }
        }
        self.reply.put(&CreateSessionResult {
            session_id: created.session.0,
            sequence_id: created.sequence,
            flags: if has_back { CONN_BACK_CHAN } else { 0 },
            fore_channel: to_wire(&created.fore),
            back_channel: to_wire(&created.back),
        });
        Ok(())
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
