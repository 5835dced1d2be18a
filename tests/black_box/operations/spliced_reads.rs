//! Large READs from a read-only export, which go from the page cache to the socket through a pipe.

use std::fs;
use std::sync::Arc;

use nfs4_client::op::{getattr, put_fh, read};
use nfs4_client::{Client, Result};
use nfs4_tests::{Server, Setup, in_every_minor};
use nfs4_wire::{FileHandle, ReadResult, StateId, attr};
use tokio::task::JoinSet;

in_every_minor!(
    any_range_comes_back_as_it_is,
    more_reads_than_pipes_do_not_mix,
    a_writable_export_is_never_spliced,
);

const MIB: usize = 1 << 20;
/// Neither whole pages nor whole XDR words.
const SIZE: usize = 3 * MIB + 70_001;

#[derive(Clone)]
struct Source {
    client: Client,
    file: FileHandle,
    bytes: Arc<[u8]>,
}

impl Source {
    async fn new(options: &str, minor: u32) -> Result<(Server, Self)> {
        let server = Setup::default().options(options).start();
        let mut bytes = vec![0; SIZE];
        fastrand::fill(&mut bytes);
        server.write_file("file", &bytes);
        let client = server.client(minor).await;
        let file = client.lookup_path("file").await?;
        let bytes = bytes.into();
        Ok((
            server,
            Self {
                client,
                file,
                bytes,
            },
        ))
    }

    /// A pipe holds whole pages, so a READ that begins within one may come up short.
    async fn check(self, offset: usize, count: usize) -> Result<()> {
        let got = self
            .client
            .read(&self.file, StateId::ANONYMOUS, offset as u64, count as u32)
            .await?;
        let rest = self.bytes.get(offset..).unwrap_or_default();
        let least = rest.len().min(count).min(MIB - offset % 4096);
        assert!((least..=count).contains(&got.data.len()), "at {offset}");
        assert!(rest.starts_with(&got.data), "wrong bytes at {offset}");
        assert_eq!(got.eof, got.data.len() == rest.len(), "at {offset}");
        Ok(())
    }
}

/// The pipes that the server keeps for reuse have two ends each.
fn pipe_ends(server: &Server) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets
        .filter(|target| target.to_string_lossy().starts_with("pipe:"))
        .count()
}

async fn any_range_comes_back_as_it_is(minor: u32) -> Result<()> {
    let (server, source) = Source::new("ro", minor).await?;
    let before = pipe_ends(&server);
    source.clone().check(0, MIB).await?;
    assert_eq!(pipe_ends(&server), before + 2, "nothing was spliced");
    for offset in [0, 1, 4095, MIB, SIZE - MIB, SIZE - 3, SIZE, SIZE + 9] {
        for count in [65_536, 65_537, 100_002, MIB] {
            source.clone().check(offset, count).await?;
        }
    }

    let ops = [
        put_fh(&source.file),
        read(StateId::ANONYMOUS, 0, 100_001),
        getattr(&[attr::SIZE]),
    ];
    let reply = source.client.run(ops).await?;
    assert!(reply.get::<ReadResult>()?.data == source.bytes[..100_001]);
    assert_eq!(reply.attributes()?.size, Some(SIZE as u64));
    Ok(())
}

async fn more_reads_than_pipes_do_not_mix(minor: u32) -> Result<()> {
    let (_server, source) = Source::new("ro", minor).await?;
    let mut reads = JoinSet::new();
    for number in 0..64 {
        reads.spawn(source.clone().check(number * 40_961, MIB - number));
        reads.spawn(source.clone().check(number, 100));
    }
    reads.join_all().await.into_iter().collect()
}

async fn a_writable_export_is_never_spliced(minor: u32) -> Result<()> {
    let (server, source) = Source::new("rw", minor).await?;
    let before = pipe_ends(&server);
    source.check(0, MIB).await?;
    assert_eq!(pipe_ends(&server), before);
    Ok(())
}
