//! Seeing whom the grace period awaits, and ending the wait.

use nfs4_client::{Client, ClientOptions, Open, Outcome, Result};
use nfs4_tests::http::{get, with_metrics};
use nfs4_tests::{Server, Setup, StatefulClient, ask, eventually, in_every_minor, listing};
use nfs4_wire::LockType::Write;
use nfs4_wire::Status;
use serde_json::{Value, json};

in_every_minor!(
    an_absent_client_is_shown_everywhere,
    evict_ends_the_wait_by_id_name_or_address,
);

fn start(setup: Setup) -> Server {
    let server = setup.start();
    server.write_file("file", "");
    server
}

/// A client at 127.0.0.`host` that has locked that byte of the file.
async fn holder(server: &Server, minor: u32, name: &str, host: u8) -> Result<StatefulClient> {
    let mut options = ClientOptions::minor(minor).named(name.to_owned());
    options.connect.source = Some([127, 0, 0, host].into());
    let mut holder = StatefulClient::connect(server, options).await?;
    holder.open(Open::read_write()).await?;
    holder.lock(Write, host.into(), 1).await?;
    Ok(holder)
}

fn awaited(server: &Server) -> Vec<Value> {
    let status = listing(server, "status");
    status["awaited"].as_array().unwrap().clone()
}

#[track_caller]
fn evict(server: &Server, wanted: &str) -> String {
    let (code, output, errors) = ask(server, &["evict", wanted]);
    assert_eq!(code, 0, "{errors}");
    output
}

async fn an_absent_client_is_shown_everywhere(minor: u32) -> Result<()> {
    let mut server = start(Setup::default().lease(600));
    let _holder = holder(&server, minor, "off\n\x1b[2J", 7).await?;
    let name = r"off\x0a\x1b[2J";
    server.restart();

    let [mut shown] = awaited(&server).try_into().unwrap();
    let id = shown["id"].as_str().unwrap().to_owned();
    assert!((400..=600).contains(&shown["seconds_left"].take().as_u64().unwrap()));
    let expected = json!({
        "id": id, "name": name, "address": "127.0.0.7", "absent": true, "seconds_left": null,
    });
    assert_eq!(shown, expected);
    let status = ask(&server, &["status"]).1;
    assert!(
        status.contains(&format!("{id} at 127.0.0.7, absent, ")),
        "{status}"
    );
    assert!(status.contains(&format!(" s left: {name}\n")), "{status}");

    let mut rows = listing(&server, "clients");
    for varying in ["seconds_left", "silent_seconds"] {
        assert!(rows[0][varying].take().is_u64());
    }
    let expected = json!([{
        "id": id, "name": name, "address": "127.0.0.7", "awaited": true, "absent": true,
        "lapsed": false, "sessions": 0, "opens": 0, "lock_stateids": 0, "delegations": 0,
        "seconds_left": null, "silent_seconds": null,
    }]);
    assert_eq!(rows, expected);
    let table = ask(&server, &["clients"]).1;
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!([row[0], row[1], row[8]], [&id, "127.0.0.7", name]);
    assert!(row[2].starts_with("awaited:"), "{table}");

    server.wait_for_log("there is no record of a planned stop");
    server.wait_for_log(&format!("awaiting client {id} ({name}) at 127.0.0.7 for "));

    assert!(server.stop().success());
    server.restart();
    server.wait_for_log("the last stop was planned");
    assert_eq!(awaited(&server)[0]["id"], id);
    Ok(())
}

#[tokio::test]
async fn the_metric_counts_awaited_clients() -> Result<()> {
    let mut server = start(Setup::default());
    let _holders = [
        holder(&server, 0, "a", 2).await?,
        holder(&server, 1, "b", 3).await?,
    ];
    server.setup = with_metrics(server.setup.clone());
    server.restart();
    for (count, name) in [(2, "a"), (1, "b")] {
        let line = format!("\nnfs4d_awaited_clients {count}\n");
        assert!(get(&server, "/metrics").1.contains(&line));
        evict(&server, name);
    }
    assert!(
        get(&server, "/metrics")
            .1
            .contains("\nnfs4d_awaited_clients 0\n")
    );
    Ok(())
}

async fn evict_ends_the_wait_by_id_name_or_address(minor: u32) -> Result<()> {
    let mut server = start(Setup::default().lease(600));
    let mut holders = Vec::new();
    for (name, host) in [("x", 2), ("y", 3), ("z", 4)] {
        holders.push(holder(&server, minor, name, host).await?);
    }
    assert!(server.stop().success());
    server.restart();
    let mut other = StatefulClient::with_open_file(&server, 1).await?;

    let id = awaited(&server)[0]["id"].as_str().unwrap().to_owned();
    for (wanted, name) in [(&*id, "(x)"), ("y", "(y)"), ("127.0.0.4", "(z)")] {
        assert_eq!(other.lock(Write, 0, 10).await.status(), Status::GRACE);
        assert!(evict(&server, wanted).contains(name));
        assert_eq!(ask(&server, &["evict", wanted]).0, 1);
    }
    other.lock(Write, 0, 10).await?;
    server.wait_for_log("the grace period is over");

    // The evictions outlast a crash, since another client has their bytes now.
    server.restart();
    assert_eq!(awaited(&server).len(), 1);
    let mut evicted = holders[0].reconnect(&server).await?;
    assert_eq!(evicted.reclaim_open().await.status(), Status::RECLAIM_BAD);
    Ok(())
}

#[tokio::test]
async fn a_client_that_is_reclaiming_has_one_row_and_keeps_its_first_id() -> Result<()> {
    let mut server = start(Setup::default().lease(600));
    let holder = holder(&server, 1, "slow", 2).await?;
    server.restart();
    let first_id = awaited(&server)[0]["id"].as_str().unwrap().to_owned();
    let mut back = holder.reconnect(&server).await?;
    back.reclaim_open().await?;

    let id = format!("{:016x}", back.client.client_id());
    let rows = listing(&server, "clients");
    assert_eq!(rows.as_array().unwrap().len(), 1);
    let shown = ["id", "opens", "awaited", "absent"].map(|field| &rows[0][field]);
    assert_eq!(json!(shown), json!([id, 1, true, false]));
    assert_eq!(awaited(&server)[0]["id"], id);
    assert!(ask(&server, &["clients"]).1.contains(" reclaiming:"));

    assert!(evict(&server, &first_id).contains(&id));
    server.wait_for_log("the grace period is over");
    Ok(())
}

#[tokio::test]
async fn a_name_or_address_of_two_awaited_clients_evicts_neither() -> Result<()> {
    let mut server = start(Setup::default());
    // The minor version tells the two apart.
    let _holders = [
        holder(&server, 0, "twin", 2).await?,
        holder(&server, 1, "twin", 3).await?,
    ];
    let _neighbour = {
        let mut options = ClientOptions::minor(1);
        options.connect.source = Some([127, 0, 0, 2].into());
        let mut neighbour = StatefulClient::connect(&server, options).await?;
        neighbour.open(Open::read()).await?;
        neighbour
    };
    server.restart();
    for wanted in ["twin", "127.0.0.2"] {
        let (code, _, errors) = ask(&server, &["evict", wanted]);
        assert_eq!(code, 1);
        let is_named = |it: &&Value| errors.contains(it["id"].as_str().unwrap());
        assert_eq!(
            awaited(&server).iter().filter(is_named).count(),
            2,
            "{errors}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_log_says_that_all_came_back() -> Result<()> {
    let mut server = start(Setup::default());
    let holder = holder(&server, 1, "prompt", 2).await?;
    server.restart();
    let back = holder.reconnect(&server).await?;
    back.client.reclaim_complete().await?;
    server.wait_for_log("the grace period is over; no client is missing");
    assert_eq!(awaited(&server), [Value::Null; 0]);
    assert_eq!(listing(&server, "clients")[0]["awaited"], false);
    Ok(())
}

#[tokio::test]
async fn the_log_names_who_did_not_come_back_or_finish() -> Result<()> {
    let mut server = start(Setup::default().lease(5));
    let _off = holder(&server, 1, "off", 2).await?;
    let slow = holder(&server, 1, "slow", 3).await?;
    let old = holder(&server, 0, "old", 4).await?;
    server.restart();
    let _back = [
        slow.reconnect(&server).await?,
        old.reconnect(&server).await?,
    ];
    let has_ended = async || Ok(server.log().contains("the grace period is over"));
    eventually("the end of grace", has_ended).await?;
    server.wait_for_log("(off) at 127.0.0.2 did not come back");
    server.wait_for_log("(slow) at 127.0.0.3 did not finish reclaiming");
    assert!(!server.log().contains("127.0.0.4 did not"));
    Ok(())
}

#[tokio::test]
async fn the_log_and_status_name_only_some_of_many() -> Result<()> {
    let mut server = start(Setup::default());
    let mut clients = Vec::new();
    for _ in 0..25 {
        let client = Client::connect(server.address(), ClientOptions::minor(1)).await?;
        let root = client.root().await?;
        (client.open_owner("owner").open(&root, "file", Open::read())).await?;
        clients.push(client);
    }
    server.restart();
    server.wait_for_log("awaiting 5 more clients");
    assert_eq!(server.log().matches("awaiting client ").count(), 20);
    let status = ask(&server, &["status"]).1;
    assert_eq!(status.matches(" s left: ").count(), 20);
    assert!(status.contains("5 more; see `nfs4d clients`"));
    assert_eq!(awaited(&server).len(), 25);
    assert_eq!(listing(&server, "clients").as_array().unwrap().len(), 25);
    Ok(())
}
