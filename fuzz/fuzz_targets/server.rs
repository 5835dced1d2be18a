//! A whole server on a temporary directory: every COMPOUND is answered, none with SERVERFAULT, and
//! nothing outside the export changes.
#![no_main]

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bytes::Bytes;
use nfs4_client::{Client, ClientOptions};
use nfs4_export::policy::{ExportSpec, Options};
use nfs4_server::{Config, Server};
use nfs4_wire::{FileHandle, Locker, Op, OpResult, Reader, StateId, Status};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use tokio::runtime::{Builder, Runtime};

struct Rig {
    home: PathBuf,
    server: Server,
    runtime: Runtime,
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    // ALLOCATE must not fill the disk.
    setrlimit(Resource::RLIMIT_FSIZE, 16 << 20, 16 << 20).unwrap();
    SigSet::from(Signal::SIGXFSZ).thread_block().unwrap();
    let home = nfs4_fuzz::home();
    fs::write(home.join("outside"), "").unwrap();
    let options = Options::default()
        .with("rw,async,insecure,no_root_squash")
        .unwrap();
    let mut config = Config::new(
        [ExportSpec::for_loopback(home.join("export"), options)],
        home.join("state"),
    );
    config.force_delegations = true;
    let listener = nfs4_server::listen(([127, 0, 0, 1], 0).into()).unwrap();
    Rig {
        server: Server::start(listener, config).unwrap(),
        runtime: Builder::new_current_thread().enable_all().build().unwrap(),
        home,
    }
});

fn furnish(export: &Path) {
    fs::set_permissions(export, Permissions::from_mode(0o777)).unwrap();
    for entry in fs::read_dir(export)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        // Without root, a directory that has lost its mode stays.
        let _ = fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry));
    }
    let _ = fs::write(export.join("f"), "contents");
    let _ = fs::create_dir(export.join("d"));
    let _ = symlink("../outside", export.join("l"));
}

/// What the server has handed out. None of it can be guessed, so the input picks from these.
struct Known {
    client_id: u64,
    handles: Vec<FileHandle>,
    stateids: Vec<StateId>,
}

impl Known {
    fn fill_in(&self, op: &mut Op) {
        let stateid = match op {
            Op::PutFh(args) if args.handle.len() < 4 => {
                return args.handle =
                    self.handles[self.handles.len().saturating_sub(args.handle.len() + 1)].clone();
            }
            // The server must not call any other program's port.
            Op::SetClientId(args) => return args.callback_address = Default::default(),
            Op::Open(args) => return args.owner.client_id = self.client_id,
            Op::LockT(args) => return args.owner.client_id = self.client_id,
            Op::Lock(args) => match &mut args.locker {
                Locker::New(new) => {
                    new.owner.client_id = self.client_id;
                    &mut new.open_stateid
                }
                Locker::Existing(known) => &mut known.lock_stateid,
            },
            Op::Close(args) => &mut args.stateid,
            Op::DelegReturn(args) => &mut args.stateid,
            Op::FreeStateId(args) => &mut args.stateid,
            Op::LockU(args) => &mut args.stateid,
            Op::OpenConfirm(args) => &mut args.stateid,
            Op::OpenDowngrade(args) => &mut args.stateid,
            Op::Read(args) => &mut args.stateid,
            Op::SetAttr(args) => &mut args.stateid,
            Op::Write(args) => &mut args.stateid,
            _ => return,
        };
        if let Some(&known) = self.stateids.iter().rev().nth(stateid.seqid as usize) {
            *stateid = known;
        }
    }

    fn learn(&mut self, result: OpResult) {
        match result {
            OpResult::GetFh(result) => self.handles.push(result.handle),
            OpResult::Open(result) => self.stateids.extend(
                [result.stateid]
                    .into_iter()
                    .chain(result.delegation.stateid()),
            ),
            OpResult::OpenConfirm(result) => self.stateids.push(result.stateid),
            OpResult::Lock(result) => self.stateids.push(result.stateid),
            _ => {}
        }
    }
}

/// Each operation of the input runs on the file that the one before it left current.
async fn run(rig: &Rig, minor: u32, mut input: Reader) {
    // Under the same name, a new client ends the last run's state.
    let options = ClientOptions::minor(minor).named("fuzzer").with_callbacks();
    let client = Client::connect(rig.server.address(), options)
        .await
        .unwrap();
    let root = client.root().await.unwrap();
    let mut known = Known {
        client_id: client.client_id(),
        handles: vec![root.clone()],
        stateids: Vec::new(),
    };
    let put = |handle: &FileHandle| nfs4_client::op::put_fh(handle);
    while let Ok(mut op) = Op::decode_in(minor, &mut input) {
        known.fill_in(&mut op);
        let is_last = op.ends_decoding();
        let saved = &known.handles[known.handles.len().saturating_sub(2)];
        let ops = [
            put(saved),
            Op::SaveFh,
            put(known.handles.last().unwrap_or(&root)),
            op,
            Op::GetFh,
        ];
        let result = client.compound(ops).await.unwrap();
        assert_ne!(result.status, Status::SERVERFAULT);
        result
            .results
            .into_iter()
            .for_each(|result| known.learn(result));
        if is_last {
            break;
        }
    }
    client.connection().close().await;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&minor, operations)) = input.split_first() else {
        return;
    };
    let rig = &*RIG;
    let outside = || {
        fs::metadata(rig.home.join("outside"))
            .map(|it| (it.ctime(), it.ctime_nsec()))
            .unwrap()
    };
    let before = outside();
    furnish(&rig.home.join("export"));
    rig.runtime.block_on(run(
        rig,
        u32::from(minor) % 3,
        Reader::new(Bytes::copy_from_slice(operations)),
    ));
    assert_eq!(outside(), before);
});
