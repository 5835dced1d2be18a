//! The server's CPU time per request under each flavour. It needs root, a KDC and OpenSSL. The
//! client's tunnels share the machine, so rates would say little about the server.

use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::{CertificateAuthority, Realm, Server, TlsTunnel};
use nfs4_wire::{FileHandle, Stability, StateId, attr};
use tokio::task::JoinSet;

const STREAMS: u64 = 8;
const LENGTH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Request {
    GetAttr,
    Read(u32),
    Write(u32),
}

const COLUMNS: [(&str, Request); 5] = [
    ("GETATTR", Request::GetAttr),
    ("READ 8 KiB", Request::Read(8 << 10)),
    ("WRITE 8 KiB", Request::Write(8 << 10)),
    ("READ 1 MiB", Request::Read(1 << 20)),
    ("WRITE 1 MiB", Request::Write(1 << 20)),
];

fn cpu_microseconds(server: &Server) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let nanoseconds = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    threads
        .filter_map(|thread| nanoseconds(thread.ok()?))
        .sum::<u64>()
        / 1000
}

async fn stream(client: Client, file: FileHandle, request: Request, offset: u64) -> Result<u64> {
    let (start, data, mut count) = (Instant::now(), Bytes::from(vec![7; 1 << 20]), 0);
    while start.elapsed() < LENGTH {
        match request {
            Request::GetAttr => drop(client.getattr(&file, &[attr::SIZE]).await?),
            Request::Read(bytes) => assert_eq!(
                client
                    .read(&file, StateId::ANONYMOUS, offset, bytes)
                    .await?
                    .data
                    .len(),
                bytes as usize
            ),
            Request::Write(bytes) => {
                let data = data.slice(..bytes as usize);
                assert_eq!(
                    client
                        .write(&file, StateId::ANONYMOUS, offset, data, Stability::Unstable)
                        .await?
                        .count,
                    bytes
                );
            }
        }
        count += 1;
    }
    Ok(count)
}

async fn measure(server: &Server, flavour: &str, address: SocketAddr) -> Result<()> {
    let client = Client::connect(address, ClientOptions::minor(1).user(1, 1)).await?;
    let file = client.lookup_path("file").await?;
    print!("| `{flavour}` |");
    for (_, request) in COLUMNS {
        let before = cpu_microseconds(server);
        let streams: JoinSet<_> = (0..STREAMS)
            .map(|n| stream(client.clone(), file.clone(), request, n << 20))
            .collect();
        let requests: u64 = streams.join_all().await.into_iter().sum::<Result<_>>()?;
        print!(" {} |", (cpu_microseconds(server) - before) / requests);
    }
    println!();
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (realm, authority) = (Realm::start(), CertificateAuthority::create());
    let mut setup = realm.setup().options("sec=sys:krb5:krb5i:krb5p");
    setup.flags.extend(authority.setup().flags);
    let server = setup.start();
    server.write_file("file", vec![7; (STREAMS << 20) as usize]);
    std::os::unix::fs::chown(server.path("file"), Some(1), Some(1)).unwrap();

    println!(
        "| CPU, µs | {} |",
        COLUMNS.map(|(name, _)| name).join(" | ")
    );
    measure(&server, "sys", server.address()).await?;
    measure(
        &server,
        "tls",
        TlsTunnel::open(server.address(), &authority, &[]).address,
    )
    .await?;
    for flavour in ["krb5", "krb5i", "krb5p"] {
        let tunnel = realm.tunnel(
            env!("CARGO_BIN_EXE_gss-tunnel"),
            server.address(),
            "daemon",
            flavour,
        );
        measure(&server, flavour, tunnel.address).await?;
    }
    Ok(())
}
