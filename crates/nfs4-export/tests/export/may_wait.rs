//! What a call that must not wait does by itself, and what it leaves to a worker.

use crate::fixture::*;
use nfs4_export::*;
use std::fs::{self, File, FileTimes};
use std::time::{Duration, SystemTime};

/// A file that the server has read, with an atime that `relatime` leaves alone.
fn read_file(served: &Served) -> Node {
    fs::write(served.path("f"), "data").unwrap();
    let later = FileTimes::new().set_accessed(SystemTime::now() + Duration::from_secs(600));
    File::open(served.path("f"))
        .unwrap()
        .set_times(later)
        .unwrap();
    let file = served.find("f").unwrap();
    assert_eq!(served.contents(&file), b"data");
    file
}

#[test]
fn a_cached_read_needs_no_worker() {
    let served = Served::in_directory(on_disk(), "", |_| {});
    let file = read_file(&served);
    // A mount elsewhere on the machine has the mount's options read again.
    let is_cached = |_| {
        served.contents(&file);
        let read = served.read(&served.user, &file, 0, 4, Wait::Never);
        read.is_ok_and(|it| it.bytes == "data")
    };
    assert!((0..10).any(is_cached));
}

#[test]
fn a_file_with_unwritten_data_is_closed_by_a_worker() {
    let served = Served::in_directory(on_disk(), "", |_| {});
    let key = read_file(&served).key();
    let mut local = File::create(served.path("f")).unwrap();
    std::io::Write::write_all(&mut local, b"new").unwrap();
    let release = |wait| served.release_descriptors(key, || OpenAccess::None, wait);
    assert_eq!(release(Wait::Never), Err(Error::WouldBlock));
    assert_eq!(release(may_wait().into()), Ok(()));
}

#[test]
fn a_sweep_closes_idle_files_without_waiting() {
    let served = Served::in_directory(on_disk(), "", |_| {});
    let before = served.open_descriptors();
    fs::write(served.path("f"), "").unwrap();
    drop(served.find("f").unwrap());
    assert!(served.open_descriptors() > before);
    without_waiting(|| (0..3).for_each(|_| drop(served.sweep(|_| OpenAccess::None))));
    assert_eq!(served.open_descriptors(), before);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic = "this thread must never wait"]
fn a_token_is_of_no_use_on_a_thread_that_must_never_wait() {
    let (served, may_wait) = (Served::new(""), may_wait());
    std::thread::scope(|scope| {
        let misuse = scope.spawn(|| {
            never_wait_on_this_thread();
            served.usage(&served.root, may_wait)
        });
        misuse
            .join()
            .map_err(std::panic::resume_unwind)
            .unwrap()
            .unwrap();
    });
}
