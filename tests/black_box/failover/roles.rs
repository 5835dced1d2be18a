//! The status, metrics and health of a serving member and of a standby, and when the hooks run.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Output;

use nfs4_tests::{Pipe, TIMEOUT, eventually};
use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGKILL, SIGSTOP};
use serde_json::json;

use super::group::Group;
use super::network::signal;

#[track_caller]
pub fn assert_says(output: &Output, code: i32, text: &str) {
    let said = String::from_utf8_lossy(if code == 0 {
        &output.stdout
    } else {
        &output.stderr
    });
    assert!(
        output.status.code() == Some(code) && said.contains(text),
        "{output:?}"
    );
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn each_member_says_which_serves() {
    let mut group = Group::small();
    group.start().await;
    let [a, b] = &group.machines;
    for (machine, role, serving) in [(a, "serving", 1), (b, "standby", 0)] {
        let expected = json!({
            "name": "homes", "role": role, "serving": "a", "standbys": ["b"], "trouble": null
        });
        assert_eq!(machine.status()["group"], expected);
        assert_says(&machine.run(&["status"]), 0, &format!(" {role}\n"));
        let metrics = machine.get("/metrics").await;
        assert!(
            metrics.contains(&format!("\nnfs4d_serving {serving}\n")),
            "{metrics}"
        );
        assert_eq!(metrics.contains("\nnfs4d_clients "), serving == 1);
        assert!(metrics.ends_with("# EOF\n"));
    }
    let health = b.get("/healthz").await;
    assert!(
        health.starts_with("HTTP/1.1 503") && health.contains("standby: "),
        "{health}"
    );
    assert_says(&a.run(&["clients"]), 0, "CLIENT");
    assert_says(&b.run(&["clients"]), 1, "standby");
    assert_says(&b.run(&["handover"]), 1, "standby");
    for member in [&a, &b] {
        assert_says(&member.run(&["upgrade"]), 1, "`nfs4d handover`");
    }

    b.host.cut_from_etcd();
    let explains = async || Ok(b.get("/healthz").await.contains("cannot reach etcd"));
    eventually("the reason", explains).await.unwrap();
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn both_roles_read_the_exports_file_again() {
    let mut group = Group::small();
    let (file, export) = (group.path("exports"), group.path("export"));
    let write = |options| fs::write(&file, format!("{} *({options})", export.display())).unwrap();
    for machine in &mut group.machines {
        let flags = machine.arguments.iter().position(|it| it == "--etcd");
        let table = ["--exports".into(), file.display().to_string()];
        machine.arguments.splice(..flags.unwrap(), table);
    }
    write("rw,bogus");
    assert!(group.machines[1].refusal().await.contains("bogus"));
    write("rw");
    group.start().await;
    for (machine, logged) in group.machines.iter().zip(["reloaded", "checked"]) {
        write("ro");
        signal(machine.supervisor_pid(), SIGHUP);
        machine.until_logged(logged).await;
        assert_says(&machine.run(&["reload"]), 0, "Reloaded");
        write("rw,bogus");
        assert_says(&machine.run(&["reload"]), 1, "bogus");
    }
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn both_roles_notify_the_service_manager() {
    let mut group = Group::small();
    let home = group.path("");
    let managers = group.machines.each_mut().map(|machine| {
        let path = home.join(machine.name).with_extension("notify");
        let manager = UnixDatagram::bind(&path).unwrap();
        manager.set_read_timeout(Some(TIMEOUT)).unwrap();
        (manager, path)
    });
    let expect = |manager: &UnixDatagram, wanted: &str| {
        let mut message = [0; 256];
        while !message.starts_with(wanted.as_bytes()) {
            manager.recv(&mut message).unwrap();
        }
    };
    for (machine, (manager, path)) in group.machines.iter_mut().zip(&managers) {
        let mut command = machine.command();
        command
            .env("NOTIFY_SOCKET", path)
            .env("WATCHDOG_USEC", "4000000");
        machine.supervisor = Some(machine.host.spawn(&mut command));
        expect(manager, "READY=1");
        match machine.name {
            "a" => machine.until_serving().await,
            _ => machine.until_standing_by().await,
        }
        signal(machine.supervisor_pid(), SIGHUP);
        for wanted in ["RELOADING=1", "READY=1", "WATCHDOG=1"] {
            expect(manager, wanted);
        }
    }
    for (machine, (manager, _)) in group.machines.iter_mut().zip(&managers).rev() {
        machine.stop().await;
        expect(manager, "STOPPING=1");
    }
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_planned_change_demotes_before_it_promotes_and_needs_a_standby() {
    let mut group = Group::small();
    group.start().await;
    let [a, b] = &mut group.machines;
    assert_says(&a.run(&["handover"]), 0, "Handed over to b\n");
    assert!(b.get("/healthz").await.starts_with("HTTP/1.1 200"));
    a.until_standing_by().await;
    b.stop().await;
    a.until_serving().await;
    let server = a.server_pid();
    assert_says(&a.run(&["handover"]), 1, "no standby");
    assert_eq!(a.server_pid(), server);
    let starts = ["demote a", "promote a", "demote b"];
    let changes = ["demote a", "promote b", "demote b", "promote a"];
    assert_eq!(group.events(), [&starts[..], &changes].concat());
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_member_whose_promotion_fails_or_hangs_does_not_serve() {
    for (hook, complaint) in [("false", "exit status: 1"), ("sleep 600", "longer than")] {
        let mut group = Group::small();
        let b = &mut group.machines[1];
        b.on_promote = format!("echo no fence today; {hook}");
        b.arguments.extend(["--hook-timeout".into(), "3".into()]);
        group.start().await;
        let [a, b] = &group.machines;
        assert_says(&a.run(&["handover"]), 1, "this member serves again");
        assert!(b.log().contains(complaint));
        b.until_logged("--on-promote: no fence today").await;
        assert!(
            b.get("/healthz")
                .await
                .contains("standby: --on-promote failed")
        );
        assert!(!b.log().contains("Serving"));
        assert_eq!(group.events()[3..], ["demote a", "demote b", "promote a"]);
    }
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_member_that_did_not_clean_up_is_named_until_a_promotion_succeeds() {
    let mut group = Group::small();
    let second_try = group.path("second-try");
    let [a, b] = &mut group.machines;
    a.on_demote = "false".into();
    b.on_promote += &format!("; test -e {0} || ! touch {0}", second_try.display());
    group.start().await;
    let [a, b] = &mut group.machines;
    signal(a.server_pid(), SIGKILL);
    a.until_logged("be told to fence it").await;
    a.stop().await;
    b.until_logged("--on-promote failed").await;
    b.stop().await;
    b.start();
    b.until_serving().await;
    let promotions = group
        .events()
        .into_iter()
        .filter(|it| it.starts_with("promote"));
    assert_eq!(
        promotions.collect::<Vec<_>>(),
        ["promote a", "promote b a", "promote b a"]
    );
    let keys = "get --prefix --keys-only /nfs4d/homes/v1/election/unfenced/";
    let is_cleared = async || Ok(group.etcd.etcdctl(keys).is_empty());
    eventually("the list to clear", is_cleared).await.unwrap();
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn what_a_failed_promotion_has_started_is_gone_before_the_demotion() {
    let mut group = Group::small();
    let (lock, verdict) = (group.path("lock"), group.path("verdict"));
    let (lock, a) = (lock.display(), &mut group.machines[0]);
    a.on_promote = format!("exec 9>{lock}; flock 9; sleep 600 & false");
    a.on_demote = format!("flock -n {lock} true; echo $? >>{}", verdict.display());
    a.start();
    a.until_logged("leaving the election").await;
    assert_eq!(fs::read_to_string(verdict).unwrap(), "0\n0\n");
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_member_that_cleaned_up_while_etcd_was_away_is_not_fenced() {
    let mut group = Group::small();
    group.start().await;
    let etcd = group.etcd.members[0].pid();
    signal(etcd, SIGSTOP);
    let a = &group.machines[0];
    let is_standby = async || Ok(a.get("/healthz").await.contains("standby: cannot reach"));
    eventually("its first try to resign", is_standby)
        .await
        .unwrap();
    signal(etcd, SIGCONT);
    let promotions = || {
        let events = group.events().into_iter();
        Vec::from_iter(events.filter(|it| it.starts_with("promote")))
    };
    eventually("a promotion", async || Ok(promotions().len() == 2))
        .await
        .unwrap();
    assert_eq!(
        promotions()[1].split_whitespace().count(),
        2,
        "a host was named"
    );
}

#[tokio::test]
#[ignore = "needs root and etcd"]
async fn a_member_whose_log_is_not_read_serves_and_hands_over() {
    let (mut group, mut log) = (Group::small(), Pipe::create());
    log.fill();
    let [a, b] = &mut group.machines;
    let mut command = a.command();
    command.stdout(log.writer()).stderr(log.writer());
    a.supervisor = Some(a.host.spawn(&mut command));
    a.until_serving().await;
    b.start();
    b.until_standing_by().await;
    a.stop().await;
    b.until_serving().await;
}
