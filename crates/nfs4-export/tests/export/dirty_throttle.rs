//! The bound on unwritten data.

use std::pin::pin;
use std::task::{Context, Waker};

use nfs4_export::{Node, Stability, Watermarks};

use crate::fixture::{Served, may_wait};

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
    let mut room = pin!(served.wait_for_room(&file));
    let mut has_room = || {
        room.as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready()
    };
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
