//! The other user's work, with the requests that the Linux client sends for it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nfs4_client::{Client, Open};
use nfs4_wire::{FileHandle, Stability, attr};
use tokio::time::sleep;

use crate::latency::Latencies;

const LISTED_FILES: usize = 50;
const LISTED_ATTRIBUTES: [u32; 9] = [
    attr::TYPE,
    attr::CHANGE,
    attr::SIZE,
    attr::FILEHANDLE,
    attr::FILEID,
    attr::MODE,
    attr::NUMLINKS,
    attr::OWNER,
    attr::TIME_MODIFY,
];
const SMALL_WRITE: &[u8] = &[b'x'; 4096];
/// Without a pause, most samples would come from the moments when the server is quick.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, strum::Display)]
pub(super) enum Probe {
    #[strum(to_string = "ls -l")]
    List,
    /// An unstable WRITE to an open file.
    #[strum(to_string = "write")]
    Write,
    /// A new file, with a stable WRITE.
    #[strum(to_string = "save")]
    Save,
}

pub(super) const PROBES: [Probe; 3] = [Probe::List, Probe::Write, Probe::Save];

pub(super) struct Prober {
    client: Client,
    listed: FileHandle,
    written: FileHandle,
    log: nfs4_client::OpenFile,
}

impl Prober {
    pub(super) async fn prepare(client: Client, root: &FileHandle) -> Result<Self> {
        let listed = client.mkdir(root, "listed", 0o755).await?;
        for index in 0..LISTED_FILES {
            client
                .create_file(&listed, index.to_string(), 0o644)
                .await?;
        }
        let written = client.mkdir(root, "written", 0o755).await?;
        let how = Open::write().create_new(0o644);
        let log = client.open_owner("log").open(&written, "log", how).await?;
        Ok(Self {
            client,
            listed,
            written,
            log,
        })
    }

    pub(super) async fn measure(
        &self,
        probe: Probe,
        round: Duration,
        latencies: &mut Latencies,
    ) -> Result<()> {
        let began = Instant::now();
        loop {
            sleep(PAUSE).await;
            let sent = Instant::now();
            self.run(probe).await.context(probe)?;
            latencies.record(sent.elapsed());
            if began.elapsed() >= round {
                return Ok(());
            }
        }
    }

    async fn run(&self, probe: Probe) -> Result<()> {
        let client = &self.client;
        match probe {
            Probe::List => {
                client.getattr(&self.listed, &LISTED_ATTRIBUTES).await?;
                let found = client
                    .readdir(&self.listed, &LISTED_ATTRIBUTES)
                    .await?
                    .len();
                ensure!(found == LISTED_FILES, "the listing has {found} names");
            }
            Probe::Write => {
                let (log, stable) = (&self.log, Stability::Unstable);
                client
                    .write(&log.handle, log.stateid, 0, SMALL_WRITE, stable)
                    .await?;
            }
            Probe::Save => {
                let (name, mut owner) = (fastrand::u64(..).to_string(), client.open_owner("save"));
                let file = owner
                    .open(&self.written, name, Open::write().create_new(0o644))
                    .await?;
                client
                    .write(
                        &file.handle,
                        file.stateid,
                        0,
                        SMALL_WRITE,
                        Stability::FileSync,
                    )
                    .await?;
                owner.close(&file).await?;
            }
        }
        Ok(())
    }
}
