//! BIND_CONN_TO_SESSION (RFC 8881 section 18.34).

use super::*;

impl Compound<'_> {
    pub(crate) fn bind_conn_to_session(&mut self, args: &BindConnToSessionArgs) -> Outcome {
        let direction = match args.direction {
            ChannelDirection::FORE => BoundDirection::Fore,
            ChannelDirection::BACK => BoundDirection::Back,
            ChannelDirection::FORE_OR_BOTH | ChannelDirection::BACK_OR_BOTH => BoundDirection::Both,
            _ => return Err(Status::INVAL.into()),
        };

        let (session, connection) = (SessionId(args.session_id), self.connection_id());
        let (state, machine) = (self.state, self.sender.machine_principal());
        let channel =
            state.bind_conn_to_session(session, connection, machine.as_ref(), self.now)?;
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
