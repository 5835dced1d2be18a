//! TLS, Kerberos, and the rights that a caller has.

mod certificates;
mod flavors;
#[cfg(feature = "kerberos")]
mod kerberos;
mod permissions;
mod read_only_mounts;
mod server_credentials;
mod symlinks;
mod tls;
mod unprivileged_server;
mod user_namespaces;

use std::os::unix::fs::chown;

use nfs4_client::{Client, Open, Outcome, Result, op};
use nfs4_tests::{Server, Setup, StatefulClient};
use nfs4_wire::rpc::{AuthSys, Credential};
use nfs4_wire::{
    AllocateArgs, Attributes, Bitmap, ContentType, DeallocateArgs, GetXattrArgs, IoAdviseArgs,
    IoHint, ListXattrsArgs, Op, ReadPlusArgs, RemoveXattrArgs, SeekArgs, SetTime, SetXattrArgs,
    SetXattrOption, Stability, StateId, Status, Time,
};
use nix::unistd::{getegid, geteuid};

const STRANGER: u32 = 4321;
const ANONYMOUS: StateId = StateId::ANONYMOUS;
const NOW: Option<SetTime> = Some(SetTime::ServerTime);
const LONG_AGO: Option<SetTime> = Some(SetTime::ClientTime(Time {
    seconds: 1,
    nanoseconds: 0,
}));

fn stranger(client: &Client) -> Client {
    let (uid, gid, groups) = (1234, 1234, vec![5, 6]);
    client.with_credential(Credential::Sys(AuthSys {
        uid,
        gid,
        groups,
        ..AuthSys::default()
    }))
}

/// Every operation on a file's contents or extended attributes, with whether it changes them.
/// COPY and CLONE come separately.
fn content_operations(stateid: StateId, minor: u32) -> Vec<(Op, bool)> {
    let (offset, length, name) = (0, 1, || "key".into());
    let size = Attributes {
        size: Some(5),
        ..Attributes::default()
    };
    let mut content_operations = vec![
        (op::read(stateid, offset, 1), false),
        (op::write(stateid, offset, "x", Stability::Unstable), true),
        (op::setattr(stateid, &size), true),
    ];
    if minor == 2 {
        let (option, hints) = (SetXattrOption::EITHER, Bitmap::of(&[IoHint::DONTNEED.0]));
        content_operations.extend([
            (
                ReadPlusArgs {
                    stateid,
                    offset,
                    count: 1,
                }
                .into(),
                false,
            ),
            (
                SeekArgs {
                    stateid,
                    offset,
                    what: ContentType::HOLE,
                }
                .into(),
                false,
            ),
            (
                IoAdviseArgs {
                    stateid,
                    offset,
                    count: 1,
                    hints,
                }
                .into(),
                false,
            ),
            (
                AllocateArgs {
                    stateid,
                    offset,
                    length,
                }
                .into(),
                true,
            ),
            (
                DeallocateArgs {
                    stateid,
                    offset,
                    length,
                }
                .into(),
                true,
            ),
            (
                SetXattrArgs {
                    option,
                    name: name(),
                    value: "value".into(),
                }
                .into(),
                true,
            ),
            (GetXattrArgs { name: name() }.into(), false),
            (
                ListXattrsArgs {
                    cookie: 0,
                    max_count: 1024,
                }
                .into(),
                false,
            ),
            (RemoveXattrArgs { name: name() }.into(), true),
        ]);
    }
    content_operations
}

/// A server without privileges, whoever runs the test, and its uid and gid.
fn unprivileged(options: &str) -> (Server, (u32, u32)) {
    let user = geteuid().is_root().then_some(1234);
    let setup = Setup {
        user,
        ..Setup::default()
    };
    let own = (geteuid().as_raw(), getegid().as_raw());
    (
        setup.options(options).start(),
        user.map_or(own, |id| (id, id)),
    )
}

fn make_file(server: &Server, name: &str, mode: u32) {
    server.write_file(name, "text");
    server.chmod(name, mode);
}

fn set_owner_and_mode(server: &Server, name: &str, (uid, gid): (u32, u32), mode: u32) {
    chown(server.path(name), Some(uid), Some(gid)).unwrap();
    server.chmod(name, mode);
}

fn with_groups(client: &Client, uid: u32, gid: u32, groups: &[u32]) -> Client {
    client.with_credential(Credential::Sys(AuthSys {
        stamp: 0,
        machine_name: "test".into(),
        uid,
        gid,
        groups: groups.to_vec(),
    }))
}

fn times(atime: Option<SetTime>, mtime: Option<SetTime>) -> Attributes {
    Attributes {
        time_access_set: atime,
        time_modify_set: mtime,
        ..Attributes::default()
    }
}

fn write() -> Op {
    op::write(ANONYMOUS, 0, "new", Stability::Unstable)
}

async fn read(client: &Client, path: &str) -> Status {
    let attempt = async {
        client
            .read(&client.lookup_path(path).await?, ANONYMOUS, 0, 9)
            .await
    };
    attempt.await.status()
}

async fn creator_writes_after_a_crash(
    server: &mut Server,
    minor: u32,
    id: u32,
    mode: u32,
) -> Result<()> {
    let before = StatefulClient::new(server.client(minor).await.as_user(id, id)).await?;
    let (root, mut owner) = (&before.root, before.client.open_owner("a"));
    let file = owner.open(root, "new", Open::write().create(mode)).await?;

    server.restart();
    let returned = &before.reconnect(server).await?.client;
    let (creator, stranger) = (returned.as_user(id, id), returned.as_user(77, 77));
    let (mut owner, mut other) = (creator.open_owner("a"), stranger.open_owner("b"));
    let refused = other.reclaim(&file.handle, Open::write()).await;
    assert_eq!(refused.status(), Status::ACCESS);
    let file = owner.reclaim(&file.handle, Open::write()).await?;
    returned.reclaim_complete().await?;
    creator
        .write(&file.handle, file.stateid, 0, "text", Stability::Unstable)
        .await?;
    assert_eq!(std::fs::read(server.path("new")).unwrap(), b"text");
    Ok(())
}
