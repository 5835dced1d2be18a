//! The bound on unwritten data.

use std::future::{pending, ready};
use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::Duration;

use nfs4_export::{Flush, Node, Stability, Watermarks};

use crate::fixture::{Served, may_wait, on_disk};

const PAGE: u64 = 4096;

fn serve() -> Served {
    let (high, low) = (16 * PAGE, 8 * PAGE);
    Served::with("", |it| it.watermarks = Watermarks { high, low })
}

fn write_pages(served: &Served, file: &Node, first: u64, count: u64) {
    let data = vec![1; (count * PAGE) as usize];
    let written = served.write(
        &served.user,
        file,
        first * PAGE,
        &data,
        Stability::Unstable,
        may_wait(),
    );
    assert_eq!(written.unwrap().count, data.len());
}

#[test]
fn writers_wait_from_the_high_watermark_until_the_low_one() {
    let served = serve();
    let file = served.file(&served.root, "f");
    served.disk.hold();
    write_pages(&served, &file, 0, 5);
    served.disk.await_begun(1);
    write_pages(&served, &file, 5, 10);
    assert!(!served.is_congested(&file));
    write_pages(&served, &file, 15, 1);
    let mut room = pin!(served.wait_to_write(&file, Duration::ZERO, |_| pending()));
    let mut has_room = || is_ready(room.as_mut());
    assert!(!has_room());

    served.disk.release_one();
    served.disk.await_begun(2);
    assert_eq!(served.unwritten_bytes(&file), 11 * PAGE);
    assert!(!has_room());

    served.disk.release_all();
    served
        .commit(&file, may_wait().into())
        .unwrap()
        .wait()
        .unwrap();
    assert_eq!(served.unwritten_bytes(&file), 0);
    assert!(has_room());
}

#[test]
fn writeback_starts_unasked_for_every_file() {
    let served = serve();
    let files = ["a", "b"].map(|text| served.file(&served.root, text));
    served.disk.hold();
    write_pages(&served, &files[0], 0, 1);
    write_pages(&served, &files[1], 0, 4);
    served.disk.await_begun(2);
    assert_eq!(files.map(|file| served.disk.syncs_covering(&file)), [1, 1]);
}

#[test]
fn a_failed_writeback_changes_the_verifier_and_lets_writers_go_on() {
    let served = serve();
    let (file, verifier) = (served.file(&served.root, "f"), served.write_verifier());
    served.disk.hold();
    served.disk.fail_next();
    write_pages(&served, &file, 0, 16);
    served.disk.await_begun(1);
    assert!(served.is_congested(&file));
    let commit = served.commit(&file, may_wait().into()).unwrap();
    served.disk.release_all();
    assert!(commit.wait().is_err());
    assert!(!served.is_congested(&file));
    assert_ne!(served.write_verifier(), verifier);
}

#[test]
fn overwritten_pages_count_once_and_those_of_a_removed_file_not_at_all() {
    let served = serve();
    let file = served.file(&served.root, "f");
    (0..100).for_each(|_| write_pages(&served, &file, 0, 2));
    assert_eq!(served.unwritten_bytes(&served.root), 2 * PAGE);
    drop(file);
    served.unlink(&served.root, "f").unwrap();
    assert_eq!(served.unwritten_bytes(&served.root), 0);
}

/// With the watermarks of `serve_large`, a file is written back in pieces of this many pages.
const PIECE: u64 = 64;

/// An empty file on a disk that is held up. The low watermark is eight pieces.
fn serve_large() -> (Served, Node) {
    let (high, low) = (16 * PIECE * PAGE, 8 * PIECE * PAGE);
    let served = Served::in_directory(on_disk(), "", |it| it.watermarks = Watermarks { high, low });
    let file = served.file(&served.root, "f");
    served.disk.hold();
    (served, file)
}

fn is_ready(future: Pin<&mut impl Future>) -> bool {
    let mut context = Context::from_waker(Waker::noop());
    future.poll(&mut context).is_ready()
}

#[test]
fn writers_are_paced_until_the_pieces_above_the_low_watermark_are_written() {
    let (served, file) = serve_large();
    assert_eq!(served.take_turn_to_write(&file, 1 << 30), Duration::ZERO);
    write_pages(&served, &file, 0, 10 * PIECE);
    let delay = served.take_turn_to_write(&file, 1 << 30);
    assert!(!delay.is_zero() && !served.is_congested(&file));
    assert!(is_ready(pin!(
        served.wait_to_write(&file, delay, |_| ready(()))
    )));

    let mut turn = pin!(served.wait_to_write(&file, delay, |_| pending()));
    for written in 0..2 {
        served.disk.await_begun(written as usize + 1);
        assert_eq!(served.unwritten_bytes(&file), (10 - written) * PIECE * PAGE);
        assert!(!is_ready(turn.as_mut()));
        served.disk.release_one();
    }
    served.disk.await_begun(3);
    assert!(is_ready(turn));
    served.disk.release_all();
}

#[test]
fn a_commit_gets_the_error_that_writeback_beside_it_was_told_of() {
    let (served, file) = serve_large();
    let verifier = served.write_verifier();
    write_pages(&served, &file, 0, 10 * PIECE);
    served.disk.await_begun(1);
    served.disk.hold_only_those_begun();
    let mut commit = pin!(served.commit(&file, may_wait().into()).unwrap());
    served.disk.await_begun(2);
    // Long enough, as a rule, for the commit's own sync to succeed.
    std::thread::sleep(Duration::from_millis(100));
    assert!(!is_ready(commit.as_mut()));

    served.disk.fail_next();
    served.disk.release_all();
    assert!(
        std::mem::replace(&mut *commit, Flush::ready())
            .wait()
            .is_err()
    );
    assert_ne!(served.write_verifier(), verifier);
    assert_eq!(served.unwritten_bytes(&file), 0);
}

#[test]
fn a_commit_syncs_a_file_that_has_been_written_back() {
    let (served, file) = serve_large();
    served.disk.release_all();
    write_pages(&served, &file, 0, 10 * PIECE);
    served.disk.await_begun(10);
    let flushes = served.flush_all();
    assert_eq!(flushes.len(), 1);
    flushes.into_iter().for_each(|it| it.wait().unwrap());
    assert_eq!(
        (served.disk.syncs(), served.unwritten_bytes(&file)),
        (11, 0)
    );
}
