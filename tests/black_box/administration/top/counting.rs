//! The rows of `top --json` and of its table. No operation is lost between samples, so sums are exact.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{
    Fixture, Setup, Storage, StorageKind, TIMEOUT, ask, descriptors_under, eventually,
    in_every_minor, serve, sized, walk,
};
use nfs4_wire::rpc::Credential;
use nfs4_wire::{
    CopyArgs, CopyRequirements, FileHandle, Op, ReadPlusArgs, Stability, StateId, Status, attr,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Top, rows, shown};

in_every_minor!(each_grouping_counts_the_same_work);

const ANYONE: StateId = StateId::ANONYMOUS;

async fn write(client: &Client, file: &FileHandle, bytes: usize) -> Result<()> {
    let write = client.write(file, ANYONE, 0, vec![1; bytes], Stability::Unstable);
    write.await.map(drop)
}

fn fields(object: &Value) -> String {
    let mut names = Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str));
    names.sort_unstable();
    names.join(" ")
}

async fn each_grouping_counts_the_same_work(minor: u32) -> Result<()> {
    let Fixture {
        server,
        client,
        file,
        dir,
        ..
    } = Fixture::new(minor).await?;
    server.chmod("", 0o755);
    server.chmod("file", 0o666);
    let [users, files, exports, clients] =
        ["user", "file", "export", "client"].map(|by| Top::start(&server, &["--by", by]));
    let (ann, bob) = (client.as_user(5001, 5001), client.as_user(5002, 5002));
    for _ in 0..50 {
        write(&ann, &file, 1000).await?;
        // It counts what is read, not what is asked for.
        bob.read(&file, ANYONE, 900, 4096).await?;
        assert_eq!(bob.lookup(&dir, "absent").await.status(), Status::NOENT);
    }

    let all = [150, 50, 5000, 50_000];
    users.assert_sums(
        "uid",
        &[("5001", [50, 0, 0, 50_000]), ("5002", [100, 50, 5000, 0])],
    );
    let (file, dir) = (shown(&server, "file"), shown(&server, "dir"));
    files.assert_sums(
        "path",
        &[(&file, [100, 0, 5000, 50_000]), (&dir, [50, 50, 0, 0])],
    );
    exports.assert_sums("export", &[(&shown(&server, ""), all)]);
    let id = match minor {
        0 => "null".into(),
        _ => format!("{:016x}", client.client_id()),
    };
    clients.assert_sums("client", &[(&id, all)]);
    Ok(())
}

#[tokio::test]
async fn without_a_grouping_every_operation_has_a_row() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    let [summed, sampled] = [(); 2].map(|()| Top::start(&fixture.server, &[]));
    let found = fixture.client.lookup(&fixture.root, "absent").await;
    assert_eq!(found.status(), Status::NOENT);
    let once = [1, 0, 0, 0];
    let expected = [
        ("SEQUENCE", once),
        ("PUTFH", once),
        ("LOOKUP", [1, 1, 0, 0]),
    ];
    summed.assert_sums("operation", &expected);

    let sample = std::iter::repeat_with(|| sampled.next()).find(|it| !rows(it).is_empty());
    let sample = sample.unwrap();
    let row = &rows(&sample)[0];
    assert_eq!(fields(&sample), "activity seconds");
    assert_eq!(
        fields(row),
        "address client count errors mean_seconds operation"
    );
    let id = format!("{:016x}", fixture.client.client_id());
    assert!(
        row["client"] == id && row["address"] == "127.0.0.1",
        "{row}"
    );
    Ok(())
}

#[tokio::test]
async fn a_squashed_user_keeps_its_uid() -> Result<()> {
    let fixture = Fixture::with(Setup::default().options("all_squash,sec=sys:none"), 0).await?;
    let top = Top::start(&fixture.server, &["--by", "user"]);
    for credential in [
        Credential::sys(0, 0),
        Credential::sys(77, 77),
        Credential::None,
    ] {
        let user = fixture.client.with_credential(credential);
        user.getattr(&fixture.file, &[attr::SIZE]).await?;
    }
    top.assert_sums("uid", &["0", "77", "null"].map(|uid| (uid, [1, 0, 0, 0])));
    Ok(())
}

#[cfg(feature = "kerberos")]
#[tokio::test]
#[ignore = "needs root"]
async fn a_principal_counts_as_its_local_user() -> Result<()> {
    let realm = nfs4_tests::Realm::start();
    let server = realm.setup().options("secure,sec=krb5").start();
    for (principal, uid) in [("daemon", "1"), ("stranger", "null")] {
        let program = env!("CARGO_BIN_EXE_gss-tunnel");
        let tunnel = realm.tunnel(program, server.address(), principal, "krb5");
        let client = Client::connect(tunnel.address, ClientOptions::minor(1)).await?;
        let top = Top::start(&server, &["--by", "user"]);
        client.getattr(&client.root().await?, &[attr::SIZE]).await?;
        top.assert_sums("uid", &[(uid, [1, 0, 0, 0])]);
    }
    Ok(())
}

#[tokio::test]
async fn a_wait_for_a_rate_limit_is_throttled_time_and_not_latency() -> Result<()> {
    let Fixture {
        server,
        client,
        file,
        ..
    } = Fixture::with(with_metrics(Setup::default()), 1).await?;
    assert_eq!(
        ask(&server, &["limit", "--user", "5001", "--operations", "5"]).0,
        0
    );
    let (top, user) = (
        Top::start(&server, &["--by", "user"]),
        client.as_user(5001, 5001),
    );
    let figure = |row: &Value, name| row[name].as_f64().unwrap();
    let has_mostly_waited = |row: &Value| {
        figure(row, "throttled_seconds") > figure(row, "mean_seconds") * figure(row, "count")
    };
    eventually("a throttled row", async || {
        user.getattr(&file, &[attr::SIZE]).await?;
        Ok(top
            .samples
            .try_iter()
            .any(|it| rows(&it).iter().any(has_mostly_waited)))
    })
    .await?;
    let series = format!(
        "nfs4d_throttled_seconds_total{{export=\"{}\"}} ",
        shown(&server, "")
    );
    let metrics = get(&server, "/metrics").1;
    let seconds = metrics
        .lines()
        .find_map(|it| it.strip_prefix(&series)?.parse().ok());
    assert!(seconds > Some(0.0), "{metrics}");
    Ok(())
}

#[tokio::test]
async fn an_operation_on_a_name_counts_for_its_directory() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    let Fixture {
        server,
        client,
        root,
        file,
        ..
    } = &fixture;
    let top = Top::start(server, &["--by", "file"]);
    client.mkdir(root, "made", 0o755).await?;
    client.remove(root, "made").await?;
    client
        .run([put_fh(root), op::lookup("dir"), op::getattr(&[attr::SIZE])])
        .await?;
    // A handle that is refused does not count for the file before it.
    let forged = put_fh(&FileHandle(bytes::Bytes::from_static(b"forged")));
    assert!(client.run([put_fh(file), forged]).await.is_err());
    let (export, dir) = (shown(server, ""), shown(server, "dir"));
    top.assert_sums("path", &[(&export, [3, 0, 0, 0]), (&dir, [1, 0, 0, 0])]);

    let _open = fixture.open("owner", "file", Open::read()).await?;
    top.next_row(|row| row["path"] == export);
    Ok(())
}

#[tokio::test]
async fn a_copy_reads_one_file_and_writes_another_even_in_the_background() -> Result<()> {
    const LARGE: u64 = 5 << 20;
    let server = Setup::default().start();
    server.write_file("source", vec![7; LARGE as usize]);
    server.write_file("target", "");
    let options = ClientOptions::minor(2).with_callbacks();
    let client = Client::connect(server.address(), options).await?;
    let (source, target) = (
        client.lookup_path("source").await?,
        client.lookup_path("target").await?,
    );
    let top = Top::start(&server, &["--by", "file"]);
    for count in [1000, LARGE] {
        let copy = CopyArgs {
            source_stateid: ANYONE,
            target_stateid: ANYONE,
            source_offset: 0,
            target_offset: 0,
            count,
            requirements: CopyRequirements::default(),
            source_servers: Vec::new(),
        };
        client
            .run([put_fh(&source), Op::SaveFh, put_fh(&target), copy.into()])
            .await?;
    }
    let read = ReadPlusArgs {
        stateid: ANYONE,
        offset: 0,
        count: 30,
    };
    client.run([put_fh(&source), read.into()]).await?;
    let [source, target] = ["source", "target"].map(|name| shown(&server, name));
    top.assert_sums(
        "path",
        &[
            (&source, [1, 0, LARGE + 1030, 0]),
            (&target, [2, 0, 0, LARGE + 1000]),
        ],
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn one_large_write_outweighs_ten_small_operations() -> Result<()> {
    let Fixture {
        server,
        client,
        file,
        ..
    } = Fixture::new(1).await?;
    server.chmod("file", 0o666);
    let (writer, reader) = (client.as_user(5002, 5002), client.as_user(5001, 5001));
    let busy = tokio::spawn(async move {
        while write(&writer, &file, 512 << 10).await.is_ok() {
            for _ in 0..10 {
                let _ = reader.getattr(&file, &[attr::SIZE]).await;
            }
        }
    });
    let top = |more: &[&str]| {
        let common = ["top", "--by", "user", "--interval", "0.1", "--count", "1"];
        ask(&server, &[&common, more].concat()).1
    };
    let sample =
        |more: &[&str]| serde_json::from_str::<Value>(&top(&[more, &["--json"]].concat())).unwrap();
    let is_writer = |row: &Value| row["bytes_written"].as_u64() > Some(0);
    eventually("the writer first", async || {
        let sample = sample(&[]);
        let [first, second] = rows(&sample) else {
            return Ok(false);
        };
        let figures = "bytes_read bytes_written count errors mean_seconds throttled_seconds";
        assert_eq!(fields(first), format!("{figures} uid"));
        assert_eq!(fields(&sample["rest"]), figures);
        assert!(
            first["mean_seconds"].as_f64() > Some(0.0) && sample["seconds"].as_f64() >= Some(0.1),
            "{sample}"
        );
        Ok(is_writer(first) && first["count"].as_u64() < second["count"].as_u64())
    })
    .await?;
    eventually("the writer among the rest", async || {
        let sample = sample(&["--sort", "operations", "--rows", "1"]);
        Ok(is_writer(&sample["rest"]) && matches!(rows(&sample), [row] if row["uid"] == 5001))
    })
    .await?;
    eventually("a table", async || {
        let table = top(&[]);
        let lines = Vec::from_iter(table.lines());
        assert!(
            lines[1].starts_with("UID ") && !table.contains('\x1b'),
            "{table}"
        );
        Ok(lines[2].starts_with("5002 ") && lines[3].starts_with("5001 "))
    })
    .await?;
    busy.abort();
    Ok(())
}

#[tokio::test]
async fn names_are_escaped_and_a_removed_file_keeps_its_row() -> Result<()> {
    let Fixture {
        server,
        client,
        root,
        ..
    } = Fixture::new(1).await?;
    server.write_file("a\x1b[2J\n", "");
    let file = client.lookup(&root, "a\x1b[2J\n").await?;
    let top = Top::start(&server, &["--by", "file"]);
    client.getattr(&file, &[attr::SIZE]).await?;
    top.assert_sums("path", &[(&shown(&server, r"a\x1b[2J\x0a"), [1, 0, 0, 0])]);

    // A sample can come before the removal, and then has the path.
    eventually("a row without a path", async || {
        server.write_file("brief", "");
        let inode = server.path("brief").metadata().unwrap().ino();
        let (look, get) = (op::lookup("brief"), op::getattr(&[attr::SIZE]));
        client
            .run([put_fh(&root), look, get, put_fh(&root), op::remove("brief")])
            .await?;
        let row = top.next_row(|row| row["inode"] == inode);
        assert_eq!(row["export"], shown(&server, ""));
        Ok(row["path"].is_null())
    })
    .await
}

#[tokio::test]
async fn a_path_leaves_only_the_operations_beneath_it() -> Result<()> {
    let table = "$/a 127.0.0.1(insecure,no_root_squash)\n$/b 127.0.0.1(insecure,no_root_squash)";
    let server = serve(&["a/in/deep", "a/inn", "b"], table);
    let client = server.client(1).await;
    let mut uses = Vec::new();
    for (uid, path) in [
        (1, "a/in"),
        (1, "a/in/deep"),
        (2, "a/in/deep"),
        (3, "a/inn"),
        (4, "b"),
    ] {
        uses.push((
            client.as_user(uid, uid),
            walk(&server, &client, path).await?,
        ));
    }
    let top = |by, path| Top::start(&server, &["--by", by, &shown(&server, path)]);
    let (users, files, exports) = (
        top("user", "a/in"),
        top("file", "a/in"),
        top("export", "a/in"),
    );
    let of_export = top("user", "b");
    for (user, file) in uses {
        user.getattr(&file, &[attr::SIZE]).await?;
    }
    let times = |count| [count, 0, 0, 0];
    let [export, outer, inner] = ["a", "a/in", "a/in/deep"].map(|it| shown(&server, it));
    users.assert_sums("uid", &[("1", times(2)), ("2", times(1))]);
    files.assert_sums("path", &[(&outer, times(1)), (&inner, times(2))]);
    exports.assert_sums("export", &[(&export, times(3))]);
    of_export.assert_sums("uid", &[("4", times(1))]);
    Ok(())
}

#[tokio::test]
async fn a_busy_file_stands_out_among_many_and_the_rest_adds_up() -> Result<()> {
    let files = sized(5000, 200_000);
    let Fixture {
        server,
        client,
        root,
        file,
        ..
    } = Fixture::new(0).await?;
    (0..files).for_each(|number| server.write_file(number.to_string(), ""));
    let top = Top::start(
        &server,
        &["--by", "file", "--rows", "2", "--interval", "0.5"],
    );
    let look = || op::getattr(&[attr::SIZE]);
    for first in (0..files).step_by(4) {
        let touch = |number: u64| [put_fh(&root), op::lookup(number.to_string()), look()];
        let mut ops = Vec::from_iter((first..first + 4).flat_map(touch));
        ops.extend([put_fh(&file), look(), look()]);
        client.run(ops).await?;
    }
    let (mut busy, mut all, started) = (0, 0, Instant::now());
    while all < 2 * files + files / 2 && started.elapsed() < TIMEOUT {
        let sample = top.next();
        for row in rows(&sample).iter().chain([&sample["rest"]]) {
            let count = row["count"].as_u64().unwrap();
            all += count;
            busy += count * u64::from(row["path"] == shown(&server, "file"));
        }
    }
    assert_eq!(all, 2 * files + files / 2);
    // A sample that holds only a part of one request may rank it lower.
    assert!((files * 49 / 100..=files / 2).contains(&busy), "{busy}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_hung_disk_does_not_stop_the_samples() -> Result<()> {
    let storage = Storage::with(
        StorageKind::Bindfs,
        "attr_timeout=0,entry_timeout=0",
        |top| {
            std::fs::write(top.join("file"), "").unwrap();
        },
    );
    let server = Setup::existing(storage.path()).start();
    let client = server.client(1).await;
    let file = client.lookup_path("file").await?;
    let top = Top::start(&server, &["--by", "file"]);
    let pid = Pid::from_raw(top.process.0.id() as i32);
    // The sample is held back until the file is closed, so that its path must come from the disk.
    eventually("a row without a path", async || {
        kill(pid, Signal::SIGSTOP).unwrap();
        client.getattr(&file, &[attr::SIZE]).await?;
        let is_closed = async || Ok(descriptors_under(&server, &server.path("file")).is_empty());
        eventually("the file's closing", is_closed).await?;
        let _paused = storage.pause();
        top.samples.try_iter().for_each(drop);
        kill(pid, Signal::SIGCONT).unwrap();
        let samples = [(); 3].map(|()| top.next());
        Ok(samples
            .iter()
            .flat_map(rows)
            .any(|row| row["path"].is_null()))
    })
    .await
}

#[test]
fn a_bad_argument_gets_one_line() {
    let server = Setup::default().start();
    let absent = shown(&server, "absent");
    for arguments in [
        &["--by", "group"][..],
        &["--rows", "0"],
        &["--sort", "read"],
        &[&absent],
        &["/proc"],
    ] {
        let (code, output, errors) = ask(&server, &[&["top"], arguments].concat());
        assert!(
            code != 0 && output.is_empty() && errors.lines().count() == 1,
            "{errors}"
        );
    }
}
