//! Calls under RPCSEC_GSS (RFC 2203 section 5).

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use nfs4_export::policy::Flavor;
use nfs4_gss::{Acceptor, Control, GssCredential, InitResult, Mechanism, Seen, Service, Window};
use nfs4_wire::record::{self, MARK_SIZE};
use nfs4_wire::rpc::{AuthFlavor, AuthStatus, CallHeader, OpaqueAuth, Rejection, ReplyHeader};
use nfs4_wire::{Decode, PROC_NULL, Reader, Segments};

use super::connection::{Answer, CloseReason};
use super::dispatch::{Endpoint, answer, deny};
use super::security::{Contexts, GssContext};
use super::{Program, Reply, record_of};
use crate::runtime::{Escaped, limited};

/// Active Directory's tickets, with their lists of groups, stay below this.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// The context and credential of a call whose signature has been verified.
pub(crate) struct Authenticated {
    pub(crate) context: Arc<GssContext>,
    credential: GssCredential,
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
    pub(super) fn seal(&self, mut plain: Segments) -> Option<Reply> {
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
        Some(Reply::new(writer, None))
    }
}

/// What a call's credential leads to.
pub(super) enum Checked {
    Data(Authenticated),
    /// A new context, with the client's token.
    Init(Arc<Acceptor>, Vec<u8>),
    Answered(Answer),
}

impl<P: Program> Endpoint<P> {
    /// Checks a call's credential, and unwraps its `arguments`, which must be positioned after the
    /// call's header.
    pub(super) fn check_gss(
        &self,
        call: &CallHeader,
        credential: Bytes,
        arguments: &mut Reader,
    ) -> Checked {
        let refuse = |status| Checked::Answered(deny(call, status));
        let (peer, security) = (self.connection.peer, &self.rpc.security);
        let garbage = || ReplyHeader::rejected(call.xid, Rejection::GarbageArgs);
        let credential = GssCredential::from_bytes(credential);
        let (Some(acceptor), Ok(credential)) = (security.acceptor(), credential) else {
            return refuse(AuthStatus::BADCRED);
        };
        match credential.control {
            Control::Data => {}
            _ if call.procedure != PROC_NULL => return refuse(AuthStatus::BADCRED),
            Control::Destroy => {}
            // Kerberos needs only one round, so no context is ever incomplete.
            Control::ContinueInit => return refuse(AuthStatus::REJECTEDCRED),
            Control::Init => {
                let Ok(token) = arguments.opaque(MAX_TOKEN_BYTES) else {
                    return Checked::Answered(answer(&garbage(), None));
                };
                return Checked::Init(acceptor, token.to_vec());
            }
        }

        let verifier_bytes = 8 + call.verifier.body.len().next_multiple_of(4);
        let signed = &arguments.record()[..arguments.position() - verifier_bytes];
        let signature = &call.verifier.body;
        let is_signed = |context: &Arc<GssContext>| {
            call.verifier.flavor == AuthFlavor::GSS
                && context.mechanism.verify(signed, signature).is_ok()
        };
        let contexts = security.contexts();
        let Some(context) = contexts.get(&credential.handle).filter(is_signed) else {
            return refuse(AuthStatus::GSS_CREDPROBLEM);
        };
        if !context.note_use() {
            contexts.remove(&context.handle);
            return refuse(AuthStatus::GSS_CTXPROBLEM);
        }
        // As in knfsd, the context stays: calls with lower numbers may still be on their way.
        if credential.sequence >= nfs4_gss::MAX_SEQUENCE {
            return refuse(AuthStatus::GSS_CTXPROBLEM);
        }
        match context.note_sequence(credential.sequence) {
            Seen::Never => {}
            Seen::Before => {
                let user = Escaped(context.principal.as_bytes());
                limited!(warn, "dropped a replayed call from {peer} ({user})");
                return Checked::Answered(Ok(None));
            }
            // The call may not be a replay, and a client waits for ever for a dropped call.
            Seen::TooOld => return Checked::Answered(Err(CloseReason::Gss)),
        }

        let sender = Authenticated {
            context,
            credential,
        };
        if sender.credential.control == Control::Destroy {
            contexts.remove(&sender.context.handle);
            return Checked::Answered(answer(&ReplyHeader::success(call.xid), Some(&sender)));
        }
        match nfs4_gss::unprotect(
            &sender.context.mechanism,
            &sender.credential,
            arguments.clone(),
        ) {
            Ok(unwrapped) => {
                *arguments = unwrapped;
                Checked::Data(sender)
            }
            Err(cause) => {
                let user = Escaped(sender.context.principal.as_bytes());
                limited!(
                    warn,
                    "refused an altered call from {peer} ({user}): {cause}"
                );
                Checked::Answered(answer(&garbage(), Some(&sender)))
            }
        }
    }

    /// Creating a context waits for the keytab, the replay cache and the name service. So it runs
    /// on another thread, and only a few at a time for each address.
    pub(super) async fn create_context(
        &self,
        acceptor: Arc<Acceptor>,
        xid: u32,
        token: Vec<u8>,
    ) -> Answer {
        let (rpc, peer) = (Arc::clone(&self.rpc), self.connection.peer);
        let is_admitted = self.program.may_admit(peer).await;
        let _permit = self.connection.account().gss_context_permit().await;
        let accept = move || {
            let made = match is_admitted {
                true => make_context(rpc.security.contexts(), peer, &acceptor, &token),
                false => Err("no export admits its address".into()),
            };
            let (verifier, result) = made.unwrap_or_else(|cause| {
                let cause = Escaped(cause.to_string().as_bytes()).to_string();
                limited!(warn, "refused a Kerberos context from {peer}: {cause}");
                (OpaqueAuth::NONE, InitResult::failure())
            });
            let mut header = ReplyHeader::success(xid);
            header.verifier = verifier;
            Some(record_of(&header, &result).into())
        };
        let answer = self.rpc.keytab_calls.run(accept).await;
        answer.map_err(|_| CloseReason::Unanswered)
    }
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
