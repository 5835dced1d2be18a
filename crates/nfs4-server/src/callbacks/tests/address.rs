use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use nfs4_wire::rpc::Rejection;
use nfs4_wire::{ClientOwner, NetAddr, PROC_NULL, SetClientIdArgs};
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use super::*;

fn channel_to(peer: IpAddr, callback_address: NetAddr) -> Arc<BackChannel> {
    let args = SetClientIdArgs {
        client: ClientOwner {
            verifier: Default::default(),
            id: Bytes::new(),
        },
        callback_program: PROGRAM,
        callback_address,
        callback_ident: 7,
    };
    BackChannel::for_address(peer, &args, None)
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn accept(listener: &TcpListener) -> Peer {
    let accepted = timeout(TIMEOUT, listener.accept()).await;
    Peer(accepted.unwrap().unwrap().0)
}

async fn answer_probe(channel: &BackChannel, peer: &mut Peer) {
    let (call, _) = peer.receive().await;
    assert_eq!((call.program, call.procedure), (PROGRAM, PROC_NULL));
    assert_eq!(call.credential, Credential::sys(0, 0));
    assert!(!channel.is_up());
    peer.send(ReplyHeader::success(call.xid), &()).await;
    until(|| channel.is_up()).await;
}

async fn probed() -> (Arc<BackChannel>, TcpListener, Peer) {
    let (listener, address) = listen().await;
    let channel = channel_to(address.ip(), NetAddr::tcp(address));
    channel.probe(&Handle::current());
    let mut peer = accept(&listener).await;
    answer_probe(&channel, &mut peer).await;
    (channel, listener, peer)
}

#[tokio::test]
async fn an_idle_connection_is_closed_and_the_next_call_dials_again() {
    let (channel, listener, mut peer) = probed().await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(61)).await;
    tokio::time::resume();
    let end = timeout(TIMEOUT / 2, peer.0.read(&mut [0])).await;
    assert_eq!(end.unwrap().unwrap(), 0);
    assert!(channel.is_up());

    let call = start_call(&channel);
    let mut peer = accept(&listener).await;
    let (header, args) = peer.receive().await;
    let args = args.unwrap();
    assert_eq!((args.minor, args.callback_ident), (0, 7));
    assert_eq!(args.ops, [OP]);
    peer.answer(header.xid, vec![CbOpResult::RecallSlot]).await;
    assert_eq!(call.await.unwrap(), DONE);
}

#[tokio::test]
async fn a_lost_call_is_sent_once_more_and_then_the_channel_is_down() {
    let (channel, listener, mut peer) = probed().await;
    let call = start_call(&channel);
    let (_, sent) = peer.receive().await;
    drop(peer);
    assert_eq!(accept(&listener).await.receive().await.1, sent);
    assert_eq!(call.await.unwrap(), Err(CallbackError::Down));
    assert!(!channel.is_up() && channel.was_bound());
}

#[tokio::test]
async fn a_rejected_call_takes_the_channel_down() {
    let (channel, _listener, mut peer) = probed().await;
    let call = start_call(&channel);
    let xid = peer.receive().await.0.xid;
    let rejected = ReplyHeader::rejected(xid, Rejection::ProgramUnavailable);
    peer.send(rejected, &()).await;
    assert_eq!(call.await.unwrap(), Err(CallbackError::Down));
    assert!(!channel.is_up());
}

#[tokio::test]
async fn a_slow_client_is_down_until_it_answers_again() {
    let (channel, _listener, mut peer) = probed().await;
    let outcome = channel.call(OP, None, Duration::from_millis(1)).await;
    assert_eq!(outcome, Err(CallbackError::TimedOut));
    peer.receive().await;
    answer_probe(&channel, &mut peer).await;
}

#[tokio::test]
async fn only_the_clients_own_address_is_dialled() {
    let (listener, address) = listen().await;
    let other_kind = NetAddr {
        netid: "udp".into(),
        ..NetAddr::tcp(address)
    };
    for (peer, given) in [
        ([127, 0, 0, 2].into(), NetAddr::tcp(address)),
        (address.ip(), other_kind),
        (address.ip(), NetAddr::default()),
    ] {
        let channel = channel_to(peer, given.clone());
        channel.probe(&Handle::current());
        let outcome = channel.call(OP, None, TIMEOUT).await;
        assert_eq!(outcome, Err(CallbackError::Down));
        assert!(!channel.is_up() && !channel.was_bound());
        assert_eq!(channel.address(), given);
    }
    let no_caller = listener.into_std().unwrap().accept().unwrap_err();
    assert_eq!(no_caller.kind(), std::io::ErrorKind::WouldBlock);
}
