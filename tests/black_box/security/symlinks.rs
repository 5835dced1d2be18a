//! A symlink that a client makes cannot lead out of an export.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nfs4_client::op::{self, put_fh};
use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{in_time, serve, sized, walk};
use nfs4_wire::{Attributes, CreateHow, CreateKind, Op, OpenClaim, Stability, StateId, Status};
use rustix::fs::{CWD, RenameFlags, renameat_with};

#[tokio::test]
async fn a_name_that_keeps_turning_into_a_symlink_leads_nowhere_else() -> Result<()> {
    let table = "$/inside *(rw,insecure,no_root_squash)";
    let server = serve(&["inside/dir", "outside"], table);
    server.write_file("inside/file", "");
    server.write_file("outside/secret", "secret");
    server.chmod("outside/secret", 0o644);
    symlink("../outside", server.path("inside/dir.link")).unwrap();
    symlink("../outside/secret", server.path("inside/file.link")).unwrap();
    let client = server.client(1).await;
    let inside = walk(&server, &client, "inside").await?;

    let (home, over) = (server.path("inside"), Arc::new(AtomicBool::new(false)));
    let is_over = Arc::clone(&over);
    let swapper = std::thread::spawn(move || {
        while !is_over.load(Relaxed) {
            for name in ["dir", "file"] {
                let (real, link) = (home.join(name), home.join(name).with_extension("link"));
                renameat_with(CWD, real, CWD, link, RenameFlags::EXCHANGE).unwrap();
            }
        }
    });
    let emptied = Attributes {
        size: Some(0),
        ..Attributes::default()
    };
    let private = Attributes {
        mode: Some(0o600),
        ..Attributes::default()
    };
    let truncate = Open::write().create_how(CreateHow::Unchecked(emptied.to_fattr()));
    let open = client
        .open_owner("a")
        .open_args(OpenClaim::Null("file".into()), truncate);
    let requests = [
        [
            op::lookup("dir"),
            op::create("new", CreateKind::Directory, op::mode(0o755)),
        ],
        [op::lookup("dir"), op::remove("secret")],
        [
            op::lookup("file"),
            op::setattr(StateId::ANONYMOUS, &private),
        ],
        [
            op::lookup("file"),
            op::write(StateId::ANONYMOUS, 0, "x", Stability::Unstable),
        ],
        [open.into(), Op::GetFh],
    ];
    // How often the OPEN has met the file, and the symlink.
    let mut met = [0, 0];
    for times in 1..=sized(15, 300) {
        let race = async {
            while met.iter().any(|&it| it < times) {
                let mut status = Status::OK;
                for request in requests.clone() {
                    status = client
                        .run([&[put_fh(&inside)], &request[..]].concat())
                        .await
                        .status();
                }
                met[usize::from(status == Status::SYMLINK)] += 1;
            }
        };
        in_time("both sides of the race", race).await;
    }
    over.store(true, Relaxed);
    swapper.join().unwrap();

    let secret = server.path("outside/secret");
    assert_eq!(server.path("outside").read_dir().unwrap().count(), 1);
    assert_eq!(secret.metadata().unwrap().mode() & 0o777, 0o644);
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
    Ok(())
}

#[tokio::test]
async fn a_clients_symlink_does_not_choose_what_is_exported() -> Result<()> {
    let table =
        "$/a *(rw,insecure)\n$/a/absent/ *(insecure)\n$/indirect *(insecure)\n$/alias *(insecure)";
    let mut server = serve(&["a", "secret", "public"], table);
    symlink("a/absent", server.path("indirect")).unwrap();
    symlink("public", server.path("alias")).unwrap();
    let client = server.client(1).await;
    client
        .symlink(&walk(&server, &client, "a").await?, "absent", "../secret")
        .await?;
    server.reload(table);
    assert_eq!(
        walk(&server, &client, "secret").await.status(),
        Status::NOENT
    );
    server.wait_for_log("export its target by name");
    walk(&server, &client, "public").await.map(drop)
}
