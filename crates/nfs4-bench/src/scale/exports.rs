//! Very many exports, each a file system of its own, beside one.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nfs4_client::{Client, Open, op};
use nfs4_wire::{FileHandle, Op};
use nix::mount::{MsFlags, mount};

use super::{Cost, Endpoint, Row, Setup, expect_empty};
use crate::scratch::{Mount, Scratch, unshare_mounts};
use crate::servers::RunningServer;
use crate::servers::program::Program;

const EXPORTS: usize = 5000;
const FILE: &str = "file";
/// How many rounds' time the servers get to end idle threads and close idle descriptors.
const REST_ROUNDS: u32 = 10;

#[derive(Clone, Copy)]
enum Request {
    GetAttr,
    Lookup,
    OpenAndClose,
}

const REQUESTS: [(&str, Request); 3] = [
    ("GETATTR", Request::GetAttr),
    ("LOOKUP", Request::Lookup),
    ("open and close", Request::OpenAndClose),
];

struct Subject {
    server: RunningServer,
    program: Program,
    paths: Vec<PathBuf>,
    start_seconds: f64,
    client: Client,
    exports: Vec<Export>,
    errors: Cell<u64>,
    _mounts: Mount,
    _scratch: Scratch,
}

/// An export with one empty file.
struct Export {
    /// From the server's root to the file.
    lookups: Vec<Op>,
    root: FileHandle,
    file: FileHandle,
}

pub(super) async fn run(setup: &Setup, descriptors: u64) -> Result<Vec<Row>> {
    let count = setup.shrunk(EXPORTS);
    let mut one = Subject::start(setup, descriptors, 1).await?;
    let mut many = Subject::start(setup, descriptors, count).await?;
    let mut rows = vec![
        row("exports", [1.0, count as f64], 0),
        row("start, s", [one.start_seconds, many.start_seconds], 3),
        row("reload, s", [one.reload().await?, many.reload().await?], 3),
    ];
    rows.extend(at_rest(setup, "unused", [&one, &many]).await?);

    one.find_exports().await?;
    many.find_exports().await?;
    for (scope, among) in [("one", 1), ("all", count)] {
        for (name, request) in REQUESTS {
            let [mut costs, mut firsts] = <[[Cost; 2]; 2]>::default();
            for _ in 0..setup.rounds {
                for (index, subject) in [&one, &many].into_iter().enumerate() {
                    let among = among.min(subject.exports.len());
                    // The exports were idle during the other server's turn. Without this first
                    // request to each, a round's cost would depend on its length.
                    for export in 0..among {
                        firsts[index].time(subject.send(request, export)).await?;
                    }
                    let send = || subject.send(request, fastrand::usize(..among));
                    let round = costs[index].add_round(&subject.server, setup.round, send);
                    round.await?;
                }
            }
            let [cpu, median] = [Cost::cpu_us, Cost::median_us].map(|it| costs.each_ref().map(it));
            rows.push(row(&format!("{name} on {scope}, CPU us"), cpu, 1));
            rows.push(row(&format!("{name} on {scope}, p50 us"), median, 1));
            if scope == "all" {
                let median = firsts.each_ref().map(Cost::median_us);
                rows.push(row(&format!("{name} on idle, p50 us"), median, 1));
            }
        }
    }
    rows.extend(at_rest(setup, "after use", [&one, &many]).await?);

    let seconds = [one.add_export().await?, many.add_export().await?];
    rows.push(row("reload with one more, s", seconds, 3));
    let errors = [&one, &many].map(|it| it.errors.get() as f64);
    rows.push(row("errors", errors, 0));
    Ok(rows)
}

fn row(name: &str, [one, many]: [f64; 2], decimals: usize) -> Row {
    Row::new(name)
        .with("one", one, decimals)
        .with("many", many, decimals)
        .with("ratio", many / one, 2)
}

async fn at_rest(setup: &Setup, when: &str, subjects: [&Subject; 2]) -> Result<Vec<Row>> {
    tokio::time::sleep(setup.round * REST_ROUNDS).await;
    let [one, many] = subjects.map(|it| &it.server);
    let threads = [one.threads()?, many.threads()?].map(|it| it as f64);
    let descriptors = [one.descriptors()?, many.descriptors()?].map(|it| it as f64);
    let resident = [one.resident_bytes()?, many.resident_bytes()?];
    let resident = resident.map(|it| it as f64 / f64::from(1 << 20));
    Ok(vec![
        row(&format!("threads, {when}"), threads, 0),
        row(&format!("descriptors, {when}"), descriptors, 0),
        row(&format!("resident MiB, {when}"), resident, 1),
    ])
}

fn mount_tmpfs(point: &Path) -> Result<()> {
    let kind = Some("tmpfs");
    mount(kind, point, kind, MsFlags::empty(), None::<&str>).context("cannot mount a tmpfs")
}

/// Mounts a tmpfs, which is detached together with the mount that holds `parent`.
fn make_export(parent: &Path, index: usize) -> Result<PathBuf> {
    let path = parent.join(index.to_string());
    fs::create_dir(&path)?;
    mount_tmpfs(&path)?;
    File::create_new(path.join(FILE))?;
    Ok(path)
}

impl Subject {
    async fn start(setup: &Setup, descriptors: u64, count: usize) -> Result<Self> {
        // An earlier server stays in the old mount namespace, so that these mounts cannot slow it.
        unshare_mounts()?;
        let scratch = setup.scratch.make(0)?;
        mount_tmpfs(&scratch.export())?;
        let mounts = Mount::new(scratch.export());
        let paths = (0..count).map(|index| make_export(&scratch.export(), index));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let program = Program::find(setup.nfs4d.as_deref(), scratch.state())?;
        program.export(&paths)?;
        let began = Instant::now();
        let server = program.serve(descriptors, &[], None).await?;
        let start_seconds = began.elapsed().as_secs_f64();
        Ok(Self {
            client: Endpoint::new(&server, setup).connect().await?,
            server,
            program,
            paths,
            start_seconds,
            exports: Vec::new(),
            errors: Cell::new(0),
            _mounts: mounts,
            _scratch: scratch,
        })
    }

    /// Returns the seconds that the command took. A skipped export counts as an error.
    async fn reload(&self) -> Result<f64> {
        let began = Instant::now();
        let outcome = self.program.ask(&["reload"]).await;
        self.count_error(outcome);
        Ok(began.elapsed().as_secs_f64())
    }

    async fn add_export(&mut self) -> Result<f64> {
        let parent = self.paths[0].parent().expect("it was joined to one");
        self.paths.push(make_export(parent, self.paths.len())?);
        self.program.export(&self.paths)?;
        self.reload().await
    }

    async fn find_exports(&mut self) -> Result<()> {
        for path in &self.paths {
            let export = self.count_error(Export::find(&self.client, path).await);
            self.exports.extend(export);
        }
        ensure!(!self.exports.is_empty(), "no export is served");
        Ok(())
    }

    /// An error is only counted, and does not end the case.
    async fn send(&self, request: Request, export: usize) -> Result<()> {
        self.count_error(self.exports[export].send(&self.client, request).await);
        Ok(())
    }

    fn count_error<T>(&self, outcome: Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && self.errors.replace(self.errors.get() + 1) == 0
        {
            eprintln!("with {} exports: {error:#}", self.paths.len());
        }
        outcome.ok()
    }
}

impl Export {
    async fn find(client: &Client, path: &Path) -> Result<Self> {
        let mut lookups = vec![Op::PutRootFh];
        let names = path.iter().skip(1);
        lookups.extend(names.map(|name| op::lookup(name.as_encoded_bytes())));
        let root = client.run([&lookups[..], &[Op::GetFh]].concat()).await?;
        let root = root.handle()?;
        lookups.extend([op::lookup(FILE), Op::GetFh]);
        Ok(Self {
            lookups,
            file: client.lookup(&root, FILE).await?,
            root,
        })
    }

    async fn send(&self, client: &Client, request: Request) -> Result<()> {
        match request {
            Request::GetAttr => expect_empty(client, &self.file).await?,
            Request::Lookup => drop(client.run(&self.lookups).await?),
            Request::OpenAndClose => {
                let mut owner = client.open_owner("visitor");
                let file = owner.open(&self.root, FILE, Open::read_write()).await?;
                owner.close(&file).await?;
            }
        }
        Ok(())
    }
}
