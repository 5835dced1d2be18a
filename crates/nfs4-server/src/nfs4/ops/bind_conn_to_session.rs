//! BIND_CONN_TO_SESSION (RFC 8881 section 18.34).

use nfs4_state::SessionId;
use nfs4_wire::{
    BindConnToSessionArgs, BindConnToSessionResult, BoundDirection, ChannelDirection, Status,
};

use super::{Compound, Outcome};

impl Compound<'_> {
    pub(crate) fn bind_conn_to_session(&mut self, args: &BindConnToSessionArgs) -> Outcome {
        let direction = match args.direction {
            ChannelDirection::FORE => BoundDirection::Fore,
            ChannelDirection::BACK => BoundDirection::Back,
            ChannelDirection::FORE_OR_BOTH | ChannelDirection::BACK_OR_BOTH => BoundDirection::Both,
            _ => return Err(Status::INVAL.into()),
        };

        let (session, connection) = (SessionId(args.session_id), self.connection_id());
        let channel = self.state.bind_conn_to_session(
            session,
            connection,
            self.sender.machine_principal().as_ref(),
            self.now,
        )?;
        match direction {
            BoundDirection::Fore => channel.calls.unbind(connection.0),
            _ => channel.calls.bind(self.connection),
        }
        self.reply.put(&BindConnToSessionResult {
            session_id: args.session_id,
            direction,
            use_rdma: false,
        });
        Ok(())
    }
}
