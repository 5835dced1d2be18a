//! The cost of a request at the usual size and at ten times it.

use anyhow::{Context, Result, ensure};
use nfs4_client::op::{put_fh, readdir};
use nfs4_client::{Client, Entry, Open};
use nfs4_wire::{Bitmap, ReadDirResult, Verifier, attr};

use super::clients::{CLIENTS, ClientWithFile, join_all};
use super::opens::{OPENS, OnDelay, OpenState, open_all};
use super::{Cost, PER_DIRECTORY, Row, Setup, Testbed, Tree, expect_empty};
use crate::servers::nfs4d::Durability;

const FACTOR: usize = 10;
const ENTRIES: usize = 100_000;
const PAGE_BYTES: u32 = 8 << 10;
const LISTED: Bitmap = Bitmap::of(&[attr::TYPE, attr::FILEID, attr::SIZE]);

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    Clients,
    Opens,
    Entries,
}

#[derive(Clone, Copy)]
enum Request {
    GetAttr,
    OpenAndClose,
    NewClient,
    Read,
    Lookup,
    CreateAndRemove,
    ReadDir,
}

// For each kind of object, the requests that their number could slow.
const WITH_CLIENTS: &[(&str, Request)] = &[
    ("GETATTR", Request::GetAttr),
    ("open and close", Request::OpenAndClose),
    ("join and leave", Request::NewClient),
];
const WITH_OPENS: &[(&str, Request)] = &[
    ("READ", Request::Read),
    ("open and close", Request::OpenAndClose),
];
const WITH_ENTRIES: &[(&str, Request)] = &[
    ("LOOKUP", Request::Lookup),
    ("create and remove", Request::CreateAndRemove),
    ("READDIR page", Request::ReadDir),
];

/// A server that holds many things of one kind. The lists of the other kinds are empty.
struct Subject {
    testbed: Testbed,
    client: Client,
    tree: Tree,
    holders: Vec<ClientWithFile>,
    held: Vec<OpenState>,
    listing: Vec<Entry>,
    cookie_verifier: Verifier,
}

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (kind, larger, requests) in [
        (Kind::Clients, CLIENTS, WITH_CLIENTS),
        (Kind::Opens, OPENS, WITH_OPENS),
        (Kind::Entries, ENTRIES, WITH_ENTRIES),
    ] {
        let usual = setup.shrunk(larger / FACTOR);
        let subjects = [
            Subject::start(setup, kind, usual).await?,
            Subject::start(setup, kind, usual * FACTOR).await?,
        ];
        let length = setup.round / requests.len() as u32;
        for &(name, request) in requests {
            let (name, mut costs) = (format!("{kind}: {name}"), <[Cost; 2]>::default());
            for _ in 0..setup.rounds {
                for (subject, cost) in subjects.iter().zip(&mut costs) {
                    let round =
                        cost.add_round(&subject.testbed.server, length, || subject.send(request));
                    round.await.with_context(|| name.clone())?;
                }
            }
            let [cpu, cpu_10x] = costs.each_ref().map(Cost::cpu_us);
            let [median, median_10x] = costs.each_ref().map(Cost::median_us);
            rows.push(
                Row::new(name)
                    .with("usual", usual as f64, 0)
                    .with("cpu_us", cpu, 1)
                    .with("cpu_us_10x", cpu_10x, 1)
                    .with("cpu_ratio", cpu_10x / cpu, 2)
                    .with("p50_us", median, 1)
                    .with("p50_us_10x", median_10x, 1)
                    .with("p50_ratio", median_10x / median, 2),
            );
        }
    }
    Ok(rows)
}

impl Subject {
    async fn start(setup: &Setup, kind: Kind, size: usize) -> Result<Self> {
        // Waiting for the disk would hide the cost of a create.
        let testbed = Testbed::start(setup, size, Durability::Async)?;
        let per_directory = match kind {
            Kind::Entries => size,
            Kind::Clients | Kind::Opens => PER_DIRECTORY,
        };
        let (client, tree) = testbed.fill(size, per_directory).await?;
        let mut it = Self {
            tree,
            testbed,
            client,
            holders: Vec::new(),
            held: Vec::new(),
            listing: Vec::new(),
            cookie_verifier: Verifier::default(),
        };
        match kind {
            Kind::Clients => it.holders = join_all(it.testbed.endpoint, &it.tree).await?,
            Kind::Opens => {
                it.held = open_all(&it.client, &it.tree, "holder", OnDelay::Fail).await?
            }
            Kind::Entries => {
                it.listing = it.client.readdir(&it.tree.directories[0], &[]).await?;
                let listed = it.listing.len();
                ensure!(listed == size, "{listed} of {size} entries are listed");
                it.cookie_verifier = it.page(0).await?.verifier;
            }
        }
        setup.scratch.sync(&it.testbed.scratch.export())?;
        Ok(it)
    }

    /// Each request picks its client, open or name at random, so that no few of them stay cached.
    async fn send(&self, request: Request) -> Result<()> {
        let holder = fastrand::choice(&self.holders);
        let client = holder.map_or(&self.client, |it| &it.owner.client);
        match request {
            Request::GetAttr => {
                let file = &holder.context("there is no client")?.file.handle;
                expect_empty(client, file).await?;
            }
            Request::OpenAndClose => {
                let (directory, name) = self.tree.random_file();
                let mut owner = client.open_owner("visitor");
                let file = owner.open(directory, name, Open::read_write()).await?;
                owner.close(&file).await?;
            }
            Request::NewClient => {
                let file = fastrand::usize(..self.tree.files);
                let holder = ClientWithFile::join(self.testbed.endpoint, &self.tree, file).await?;
                holder.leave().await?;
            }
            Request::Read => {
                let file = fastrand::choice(&self.held).context("there is no open")?;
                let read = client.read(&file.handle, file.stateid, 0, 4096).await?;
                ensure!(read.eof && read.data.is_empty(), "an empty file has data");
            }
            Request::Lookup => {
                let (directory, name) = self.tree.random_file();
                client.lookup(directory, name).await?;
            }
            Request::CreateAndRemove => {
                let (directory, name) = self.tree.random_file();
                let name = name + ".new";
                client.create_file(directory, &name, 0o644).await?;
                client.remove(directory, &name).await?;
            }
            Request::ReadDir => {
                // From the first half, so that pages are full at both sizes.
                let next = fastrand::usize(1..=self.listing.len() / 2);
                let page = self.page(self.listing[next - 1].cookie).await?;
                ensure!(
                    page.entries.first().map(|it| &it.name) == Some(&self.listing[next].name),
                    "a page does not start after its cookie"
                );
            }
        }
        Ok(())
    }

    async fn page(&self, cookie: u64) -> Result<ReadDirResult> {
        let readdir = readdir(cookie, self.cookie_verifier, PAGE_BYTES, LISTED);
        let ops = [put_fh(&self.tree.directories[0]), readdir];
        Ok(self.client.run(ops).await?.get::<ReadDirResult>()?.clone())
    }
}
