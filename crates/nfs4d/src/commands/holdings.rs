//! The tables of opens, locks and delegations.

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nfs4_server::Escaped;
use nfs4_server::admin::report::{Delegation, File, Holder, Lock, Open};
use nix::unistd::User;

use crate::output::columns::{self, or_dash};

/// The users that the name service has not named by then are shown by number.
const NAME_TIMEOUT: Duration = Duration::from_secs(1);

pub fn opens(all: Vec<Open>) -> String {
    let headings = ["CLIENT", "ADDRESS", "ACCESS", "DENY", "USER", "PATH"];
    let row = |it: Open| (it.holder, [it.access, it.deny], it.file);
    render(headings, all.into_iter().map(row))
}

pub fn locks(all: Vec<Lock>) -> String {
    let headings = [
        "CLIENT", "ADDRESS", "STATE", "KIND", "BYTES", "USER", "PATH",
    ];
    let row = |it: Lock| {
        let state = if it.waiting { "waits" } else { "holds" };
        let last = it.last.map_or("end".into(), |last| last.to_string());
        let bytes = format!("{}-{last}", it.first);
        (it.holder, [state.into(), it.kind, bytes], it.file)
    };
    render(headings, all.into_iter().map(row))
}

pub fn delegations(all: Vec<Delegation>) -> String {
    let headings = ["CLIENT", "ADDRESS", "STATE", "KIND", "USER", "PATH"];
    let row = |it: Delegation| {
        let state = if it.recalled { "recalled" } else { "held" };
        let kind = if it.directory {
            "directory".into()
        } else {
            it.kind
        };
        (it.holder, [state.into(), kind], it.file)
    };
    render(headings, all.into_iter().map(row))
}

/// A row's own cells stand between its client and its user.
fn render<const N: usize, const OWN: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = (Holder, [String; OWN], File)>,
) -> String {
    const { assert!(N == OWN + 4) };
    let rows = Vec::from_iter(rows);
    let names = user_names(rows.iter().flat_map(|it| it.0.uids.clone()).collect());
    let name = |uid: &u32| names.get(uid).cloned().unwrap_or_else(|| uid.to_string());
    let rows = rows.into_iter().map(|(holder, own, file)| {
        let users = Vec::from_iter(holder.uids.iter().map(name)).join(",");
        let users = or_dash(Some(users).filter(|it| !it.is_empty()));
        let first = [holder.client, or_dash(holder.address)].into_iter();
        let mut cells = first.chain(own).chain([users, show_file(file)]);
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    });
    columns::render(headings, rows)
}

pub fn show_file(file: File) -> String {
    match file.path {
        Some(path) if file.removed => path + " (deleted)",
        Some(path) => path,
        None => format!("(inode {})", file.inode),
    }
}

/// Leaves out a name that would pass for two columns, or for two users.
fn user_names(uids: BTreeSet<u32>) -> HashMap<u32, String> {
    let (answer, answers) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        let users = uids
            .into_iter()
            .filter_map(|it| User::from_uid(it.into()).ok()?);
        for user in users.filter(|it| !it.name.contains([' ', ','])) {
            let _ = answer.send((user.uid.as_raw(), Escaped(user.name.as_bytes()).to_string()));
        }
    });
    let deadline = Instant::now() + NAME_TIMEOUT;
    let left = || deadline.saturating_duration_since(Instant::now());
    std::iter::from_fn(|| answers.recv_timeout(left()).ok()).collect()
}
