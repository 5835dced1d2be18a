//! Calls under RPCSEC_GSS (RFC 2203 section 5).

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use nfs4_export::policy::Flavor;
use nfs4_gss::{
    Acceptor, Control, GssCredential, InitResult, MAX_SEQUENCE, Mechanism, Seen, Service, Window,
};
use nfs4_wire::record::{self, MARK_SIZE};
use nfs4_wire::rpc::{AuthFlavor, AuthStatus, CallHeader, OpaqueAuth, Rejection, ReplyHeader};
use nfs4_wire::{Decode, PROC_NULL, Reader, Segments};

use super::Program;
use super::dispatch::Endpoint;
use super::reply::header_only;
use super::security::{Contexts, GssContext};
use crate::runtime::workers::Task;
use crate::runtime::{Escaped, limited};

/// Active Directory's tickets, with their lists of groups, stay below this.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// The context and credential of a call whose signature has been verified.
#[derive(Clone)]
pub(crate) struct Authenticated {
    pub(crate) context: Arc<GssContext>,
    credential: GssCredential,
}

pub(super) enum GssOutcome {
    /// The call goes on, with these arguments.
    Data(Authenticated, Reader),
    Answer(Segments),
    /// The call is a replay, or will be answered later.
    NoReply,
    /// The call cannot be answered. It may not be a replay, and a client waits for ever for a
    /// dropped call, so the connection must close.
    Disconnect,
}

impl Authenticated {
    pub(crate) fn service(&self) -> Service {
        self.credential.service
    }

    pub(crate) fn flavor(&self) -> Flavor {
        match self.service() {
            Service::Authentication => Flavor::Krb5,
            Service::Integrity => Flavor::Krb5i,
            Service::Privacy => Flavor::Krb5p,
        }
    }

    /// Adds the verifier, and integrity or privacy, to a plain reply.
    pub(super) fn seal(&self, mut plain: Segments) -> Option<Segments> {
        let mut reader = Reader::new(plain.first()?.slice(MARK_SIZE..));
        let mut header: ReplyHeader = reader.get().ok()?;
        plain[0].advance(MARK_SIZE + reader.position());
        let mechanism = &self.context.mechanism;
        header.verifier = nfs4_gss::verifier(mechanism, self.credential.sequence).ok()?;
        let mut writer = record::begin();
        writer.put(&header);
        if header.outcome.is_ok() {
            nfs4_gss::protect(mechanism, &self.credential, &plain, &mut writer).ok()?;
        }
        Some(record::finish(writer))
    }

    pub(super) fn answer(&self, header: &ReplyHeader) -> GssOutcome {
        self.seal(header_only(header))
            .map_or(GssOutcome::Disconnect, GssOutcome::Answer)
    }
}

/// Checks a call's credential, and handles the control procedures. `arguments` must be positioned
/// after the call's header.
pub(super) fn examine(
    endpoint: &Arc<Endpoint<impl Program>>,
    call: &CallHeader,
    credential: &OpaqueAuth,
    mut arguments: Reader,
) -> GssOutcome {
    let reject =
        |rejection| GssOutcome::Answer(header_only(&ReplyHeader::rejected(call.xid, rejection)));
    let deny = |status| reject(Rejection::Auth(status));
    let (connection, security) = (&endpoint.connection, &endpoint.rpc.security);
    let (Some(acceptor), Ok(credential)) = (
        security.acceptor(),
        GssCredential::from_bytes(credential.body.clone()),
    ) else {
        return deny(AuthStatus::BADCRED);
    };
    match credential.control {
        Control::Data => {}
        _ if call.procedure != PROC_NULL => return deny(AuthStatus::BADCRED),
        Control::Destroy => {}
        // Kerberos needs only one round, so no context is ever incomplete.
        Control::ContinueInit => return deny(AuthStatus::REJECTEDCRED),
        Control::Init => {
            let Ok(token) = arguments.opaque(MAX_TOKEN_BYTES) else {
                return reject(Rejection::GarbageArgs);
            };
            start_context(endpoint, acceptor, call.xid, token.to_vec());
            return GssOutcome::NoReply;
        }
    }

    let verifier_bytes = 8 + call.verifier.body.len().next_multiple_of(4);
    let signed = &arguments.record()[..arguments.position() - verifier_bytes];
    let signature = &call.verifier.body;
    let is_signed = |context: &Arc<GssContext>| {
        call.verifier.flavor == AuthFlavor::GSS
            && context.mechanism.verify(signed, signature).is_ok()
    };
    let Some(context) = security
        .contexts()
        .get(&credential.handle)
        .filter(is_signed)
    else {
        return deny(AuthStatus::GSS_CREDPROBLEM);
    };
    if !context.note_use() || credential.sequence >= MAX_SEQUENCE {
        security.contexts().remove(&context.handle);
        return deny(AuthStatus::GSS_CTXPROBLEM);
    }
    match context.note_sequence(credential.sequence) {
        Seen::Never => {}
        Seen::Before => {
            limited!(warn, "dropped a replayed call from {}", connection.peer);
            return GssOutcome::NoReply;
        }
        Seen::TooOld => return GssOutcome::Disconnect,
    }

    let sender = Authenticated {
        context,
        credential,
    };
    if sender.credential.control == Control::Destroy {
        security.contexts().remove(&sender.context.handle);
        return sender.answer(&ReplyHeader::success(call.xid));
    }
    match nfs4_gss::unprotect(&sender.context.mechanism, &sender.credential, arguments) {
        Ok(arguments) => GssOutcome::Data(sender, arguments),
        Err(cause) => {
            limited!(
                warn,
                "refused an altered call from {}: {cause}",
                connection.peer
            );
            sender.answer(&ReplyHeader::rejected(call.xid, Rejection::GarbageArgs))
        }
    }
}

/// Creating a context waits for the keytab, the replay cache and the name service. So it runs on
/// another thread, and only a few at a time for each address.
fn start_context(
    endpoint: &Arc<Endpoint<impl Program>>,
    acceptor: Arc<Acceptor>,
    xid: u32,
    token: Vec<u8>,
) {
    let load = endpoint.connection.request_started(token.len());
    Task::start(Arc::clone(endpoint), |task| async move {
        let (endpoint, peer) = (Arc::clone(&task.owner), task.owner.connection.peer);
        let connection = &task.owner.connection;
        let is_admitted = endpoint.program.may_admit(peer).await;
        let _permit = connection.account().gss_context_permit().await;
        let accept = move || {
            let made = match is_admitted {
                true => make_context(endpoint.rpc.security.contexts(), peer, &acceptor, &token),
                false => Err("no export admits its address".into()),
            };
            let (verifier, result) = made.unwrap_or_else(|cause| {
                limited!(
                    warn,
                    "refused a Kerberos context from {}: {}",
                    peer,
                    Escaped(cause.to_string().as_bytes())
                );
                (OpaqueAuth::NONE, InitResult::failure())
            });
            let mut writer = record::begin();
            writer.put(&ReplyHeader {
                verifier,
                ..ReplyHeader::success(xid)
            });
            writer.put(&result);
            record::finish(writer).into()
        };
        let answer = task.owner.rpc.keytab_calls.run(accept).await;
        connection.request_ended(load, answer.ok(), None);
    });
}

fn make_context(
    contexts: &Contexts,
    peer: SocketAddr,
    acceptor: &Acceptor,
    token: &[u8],
) -> Result<(OpaqueAuth, InitResult), Box<dyn std::error::Error>> {
    let mut accepted = acceptor.accept(token)?;
    let token = std::mem::take(&mut accepted.token).into();
    let context = contexts.add(accepted, peer.ip())?;
    let result = InitResult {
        handle: Bytes::copy_from_slice(&context.handle),
        major_status: 0,
        window: Window::LENGTH,
        token,
    };
    let verifier = nfs4_gss::verifier(&context.mechanism, Window::LENGTH)?;
    Ok((verifier, result))
}
