//! Exports that are not served and mounts that hang, in `status`, the metrics and the health check.

use std::fs;
use std::path::Path;

use nfs4_client::Result;
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{
    Disk, FileSystem, Mount, Server, Setup, Storage, StorageKind, ask, eventually, listing,
};
use serde_json::{Value, json};

fn serve(setup: Setup, table: &str, timeout: &str) -> Server {
    let setup = with_metrics(setup.exports(table));
    setup.flag("--health-timeout", timeout).start()
}

fn problems(server: &Server) -> Value {
    listing(server, "status")["problems"].take()
}

/// Waits until `status` has this problem alone, and checks that all three reports give its reason.
async fn wait_for(
    server: &Server,
    state: &str,
    path: &Path,
    reason: &str,
    health: u16,
) -> Result<()> {
    eventually(state, async || {
        let found = problems(server);
        Ok(found[0]["state"] == state && found[1].is_null() && get(server, "/healthz").0 == health)
    })
    .await?;
    let (problem, shown) = (&problems(server)[0], path.to_str().unwrap());
    assert_eq!(problem["path"], shown);
    assert!(
        problem["reason"].as_str().unwrap().contains(reason),
        "{problem}"
    );
    let metrics = get(server, "/metrics").1;
    assert!(metrics.contains(&format!("\nnfs4d_export_problems{{state=\"{state}\"}} 1\n")));
    let verdict = if health == 200 {
        "warning: "
    } else {
        "failed "
    };
    for (text, start) in [
        (ask(server, &["status"]).1, state),
        (metrics, "nfs4d_export_problem_reason{"),
        (get(server, "/healthz").1, verdict),
    ] {
        let tells =
            |line: &str| line.starts_with(start) && line.contains(shown) && line.contains(reason);
        assert!(text.lines().any(tells), "{text}");
    }
    Ok(())
}

async fn wait_for_none(server: &Server) -> Result<()> {
    eventually("recovery", async || {
        let (code, body) = get(server, "/healthz");
        Ok(code == 200 && !body.contains("warning") && problems(server) == json!([]))
    })
    .await
}

#[tokio::test]
async fn a_skipped_export_is_shown_and_fails_no_health_check() -> Result<()> {
    let server = serve(Setup::default(), "$ 127.0.0.1\n$/late 127.0.0.1", "60");
    wait_for(
        &server,
        "skipped",
        &server.path("late"),
        "No such file",
        200,
    )
    .await?;
    assert_eq!(
        listing(&server, "status")["exports"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    server.make_directories("late");
    wait_for_none(&server).await?;
    assert!(
        get(&server, "/metrics")
            .1
            .contains("\nnfs4d_export_problems{state=\"skipped\"} 0\n")
    );

    // No request notices this.
    fs::remove_dir(server.path("late")).unwrap();
    wait_for(
        &server,
        "skipped",
        &server.path("late"),
        "No such file",
        503,
    )
    .await
}

#[tokio::test]
async fn an_export_that_waits_for_its_disk_is_shown() -> Result<()> {
    let server = serve(Setup::default(), "$ 127.0.0.1(mp)", "60");
    wait_for(
        &server,
        "waiting",
        &server.setup.export,
        "not a mount point",
        503,
    )
    .await
}

#[test]
fn a_path_cannot_break_a_label() {
    let server = serve(
        Setup::default(),
        "$ 127.0.0.1\n$/a\\042\\012b 127.0.0.1",
        "60",
    );
    let metrics = get(&server, "/metrics").1;
    assert!(
        metrics.contains(r#"/a\"\\x0ab",state="skipped""#),
        "{metrics}"
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_disk_that_is_unmounted_while_idle_is_shown() -> Result<()> {
    for (options, reason, health) in [
        ("sync", "no longer mounted", 200),
        ("mp", "not a mount point", 503),
    ] {
        let mut disk = Storage::new(StorageKind::Ext4);
        let table = format!("{} 127.0.0.1({options})", disk.path().display());
        let server = serve(Setup::privileged(), &table, "60");
        disk.unmount();
        assert_eq!(problems(&server)[0]["state"], "waiting");
        let is_noticed = async || Ok(problems(&server).to_string().contains(reason));
        eventually(reason, is_noticed).await?;
        wait_for(&server, "waiting", &disk.path(), reason, health).await?;
        disk.mount();
        wait_for_none(&server).await?;
    }
    Ok(())
}

/// Nothing asks for the health before `status` shows it.
#[tokio::test]
#[ignore = "needs root"]
async fn a_stopped_daemon_inside_an_export_is_shown() -> Result<()> {
    let (storage, home) = (
        Storage::new(StorageKind::Bindfs),
        tempfile::tempdir().unwrap(),
    );
    let inner = home.path().join("inner");
    let _inner = Mount::new(&["--bind", storage.path().to_str().unwrap()], inner.clone());
    let table = format!("{} 127.0.0.1(crossmnt)", home.path().display());
    let server = serve(Setup::privileged(), &table, "1");
    let paused = storage.pause();
    wait_for(&server, "hung", &inner, "has not answered", 200).await?;
    drop(paused);
    wait_for_none(&server).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_frozen_disk_is_shown_once_a_request_or_a_health_check_meets_it() -> Result<()> {
    let disk = Disk::new(FileSystem::Ext4);
    let inner = disk.path();
    let table = format!(
        "{} *(rw,insecure,no_root_squash,crossmnt)",
        inner.parent().unwrap().display()
    );
    let server = serve(Setup::privileged(), &table, "1");
    let frozen = disk.freeze();
    let is_shown = async || Ok(get(&server, "/healthz").1.contains("warning: hung"));
    eventually("a warning", is_shown).await?;
    drop(frozen);
    wait_for_none(&server).await?;

    let client = server.client(1).await;
    let directory = client.lookup_path(inner.to_str().unwrap()).await?;
    let frozen = disk.freeze();
    let stuck = tokio::spawn(async move { client.mkdir(&directory, "new", 0o755).await });
    wait_for(&server, "hung", &inner, "has not answered", 200).await?;
    drop(frozen);
    stuck.await.unwrap().map(drop)
}
