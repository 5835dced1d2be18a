//! However its connection is cut, a request that is sent again runs once.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, Connection, Error, Open, Reply, Result};
use nfs4_tests::{POLL, Server, in_every_minor, in_time, seed, sized};
use nfs4_wire::flags::open_result;
use nfs4_wire::*;
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

in_every_minor!(no_request_runs_twice);

const SENDERS: u32 = 4;

/// Room for a few requests or replies.
const LONGEST_STREAM: u64 = 900;

/// Cuts each connection after a random number of bytes in one direction, or at a random moment,
/// which is most often while a request runs.
async fn proxy(listener: TcpListener, server: SocketAddr, mut random: Rng) {
    loop {
        let (mut near, _) = listener.accept().await.unwrap();
        let (bytes, never) = (random.u64(..LONGEST_STREAM), u64::MAX);
        let (requests, replies, milliseconds) = match random.u8(..3) {
            0 => (bytes, never, never),
            1 => (never, bytes, never),
            _ => (never, never, random.u64(..4)),
        };
        tokio::spawn(async move {
            let mut far = TcpStream::connect(server).await.unwrap();
            let ((from_near, mut to_near), (from_far, mut to_far)) = (near.split(), far.split());
            let (mut from_near, mut from_far) = (from_near.take(requests), from_far.take(replies));
            tokio::select! {
                _ = copy(&mut from_near, &mut to_far) => {}
                _ = copy(&mut from_far, &mut to_near) => {}
                () = sleep(Duration::from_millis(milliseconds)) => {}
            }
        });
    }
}

/// Sends one request at a time, and like the Linux client resends it unchanged on a new connection.
struct Sender {
    client: Client,
    connection: Connection,
    slot: u32,
    sent: u32,
    cuts: usize,
}

impl Sender {
    async fn run(&mut self, ops: &[Op]) -> Result<Reply> {
        self.sent += 1;
        let sequence = self.client.session().map(|session| SequenceArgs {
            session_id: session.id(),
            sequence_id: self.sent,
            slot: self.slot,
            highest_slot: 2 * SENDERS,
            cache_this: true,
        });
        let ops = sequence
            .map(Op::from)
            .into_iter()
            .chain(ops.iter().cloned());
        let request = CompoundArgs::new(self.client.minor(), ops.collect());
        let xid = (self.slot << 24) | self.sent;
        let resend = async {
            loop {
                let reply = self
                    .connection
                    .send_compound(xid, self.client.credential(), &request);
                match reply.compound().await {
                    Err(Error::Disconnected(_)) => {
                        self.cuts += 1;
                        self.connection =
                            Connection::connect(self.connection.server_address()).await?;
                    }
                    // The first try still has the slot.
                    Ok(reply) if reply.status == Status::DELAY => sleep(POLL).await,
                    reply => return Reply::check(reply?),
                }
            }
        };
        in_time("a reply", resend).await
    }

    /// A second run of any of these requests would fail, or leave a name behind. Gives the cuts.
    async fn work(mut self, home: FileHandle, rounds: usize) -> Result<usize> {
        let mut owner = self.client.open_owner(self.slot.to_string());
        let in_home = |op| [put_fh(&home), Op::SaveFh, op, Op::GetFh];
        for round in 0..rounds {
            self.run(&in_home(op::create(
                "new",
                CreateKind::Directory,
                op::mode(0o755),
            )))
            .await?;
            self.run(&in_home(op::rename("new", "old"))).await?;
            self.run(&in_home(op::remove("old"))).await?;

            let how = Open::write().create_new(0o644);
            let open = owner.open_args(OpenClaim::Null("file".into()), how);
            let reply = self.run(&in_home(open.into())).await?;
            let (file, opened) = (reply.handle()?, reply.get::<OpenResult>()?);
            let (mut stateid, mut seqid) = (opened.stateid, owner.seqid + 1);
            if opened.flags & open_result::CONFIRM != 0 {
                let reply = self
                    .run(&[put_fh(&file), OpenConfirmArgs { stateid, seqid }.into()])
                    .await?;
                (stateid, seqid) = (reply.get::<OpenConfirmResult>()?.stateid, seqid + 1);
            }
            self.run(&[put_fh(&file), CloseArgs { seqid, stateid }.into()])
                .await?;
            owner.seqid = seqid + 1;

            let link = op::link(round.to_string());
            self.run(&[put_fh(&file), Op::SaveFh, put_fh(&home), link])
                .await?;
            self.run(&in_home(op::remove("file"))).await?;
        }
        assert_eq!(self.client.readdir(&home, &[]).await?.len(), rounds);
        Ok(self.cuts)
    }
}

async fn no_request_runs_twice(minor: u32) -> Result<()> {
    let server = Server::start();
    let client = server.client(minor).await;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(proxy(listener, server.address(), Rng::with_seed(seed())));

    let (rounds, mut senders) = (sized(8, 100), JoinSet::new());
    // The lower slots are left to the client itself.
    for slot in SENDERS..2 * SENDERS {
        let home = client
            .mkdir(&client.root().await?, slot.to_string(), 0o755)
            .await?;
        let connection = Connection::connect(address).await?;
        let sender = Sender {
            client: client.clone(),
            connection,
            slot,
            sent: 0,
            cuts: 0,
        };
        senders.spawn(sender.work(home, rounds));
    }
    let cuts = senders.join_all().await;
    let cuts = cuts.into_iter().sum::<Result<usize>>()?;
    println!("4.{minor}: {cuts} connections cut");
    assert!(cuts > rounds);
    Ok(())
}
