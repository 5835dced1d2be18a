//! `gss-tunnel SERVER FROM TO FLAVOUR` passes calls on to SERVER under RPCSEC_GSS, until its input
//! ends. It prints where it listens. It is a program because GSSAPI is set up by the environment.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpStream;

use nfs4_gss::{MAX_SEQUENCE, PendingContext, Service};
use nfs4_tests::rpc::{marked, null_call, read_record};
use nfs4_tests::{GssTunnel, relay};
use nfs4_wire::rpc::{CallError, CallHeader, ReplyHeader};
use nfs4_wire::{Encode, Reader};
use parking_lot::Mutex;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [server, from, to, flavour] = &arguments[..] else {
        return Err("usage: gss-tunnel SERVER FROM TO FLAVOUR".into());
    };
    let service = match flavour.as_str() {
        "krb5" => Service::Authentication,
        "krb5i" => Service::Integrity,
        _ => Service::Privacy,
    };
    let proposal = PendingContext::new(from, to, service)?;
    let mut socket = TcpStream::connect(server)?;
    socket.write_all(&proposal.call(null_call()).concat())?;
    let initiator = proposal.accepted(read_record(&socket).ok_or("no reply")?)?;

    let sent = Mutex::new(HashMap::new());
    let address = relay::start(server.parse()?, move |message, is_to_server| {
        let mut reader = Reader::new(message.clone());
        match (CallHeader::decode(&mut reader), is_to_server) {
            (Ok(call), true) => {
                let (xid, arguments) = (call.xid, reader.rest());
                let mark = GssTunnel::NUMBERED_TOO_HIGH.as_bytes();
                let sealed = match arguments.windows(mark.len()).any(|it| it == mark) {
                    true => initiator.call_numbered(MAX_SEQUENCE, call, arguments),
                    false => initiator.call(call, arguments),
                };
                let (record, credential) = sealed.unwrap();
                sent.lock().insert(xid, credential);
                record.concat()
            }
            (Err(CallError::IsReply { xid }), false) => {
                let call = sent.lock().remove(&xid).expect("a call has one reply");
                let header: ReplyHeader = Reader::new(message.clone()).get().unwrap();
                if header.outcome.is_err() {
                    return marked(&message);
                }
                let results = initiator.results(&call, message).unwrap().rest();
                marked(&[ReplyHeader::success(xid).to_bytes(), results].concat())
            }
            _ => marked(&message),
        }
    });
    println!("{address}");
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
