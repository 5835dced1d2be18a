//! The bound on descriptors, and pins.

use crate::fixture::*;
use nfs4_export::*;

const LIMIT: usize = 32;

fn serve() -> Served {
    Served::with("", |settings| settings.descriptor_limit = LIMIT)
}

#[test]
fn many_more_files_than_descriptors_stay_usable() {
    let served = serve();
    let create = |number: usize| {
        served
            .file(&served.root, &number.to_string())
            .handle()
            .clone()
    };
    let handles: Vec<_> = (0..10 * LIMIT).map(create).collect();
    for handle in &handles {
        assert_eq!(served.follow(handle).unwrap().key(), handle.key());
        assert!(served.open_descriptors() <= LIMIT);
    }
    served.close_all_but_the_root();
}

#[test]
fn a_cache_full_of_files_in_use_delays_and_then_recovers() {
    let served = serve();
    let held: Vec<_> = (1..LIMIT * 7 / 8)
        .map(|number| served.file(&served.root, &number.to_string()))
        .collect();
    assert_eq!(
        served.open("f", CreateMode::Guarded, mode(0o600)).err(),
        Some(Error::Delay)
    );
    drop(held);
    served.file(&served.root, "f");
}

#[test]
fn files_in_use_that_fill_the_cache_can_still_be_opened() {
    const LIMIT: usize = 128;
    let served = Served::with("", |settings| settings.descriptor_limit = LIMIT);
    let find = |number: usize| {
        let text = number.to_string();
        std::fs::write(served.path(&text), "data").unwrap();
        chmod(&served.path(&text), 0o644);
        served.find(&text).unwrap()
    };
    let mut in_use = Vec::from_iter((1..LIMIT * 7 / 8).map(find));
    while let Some(file) = in_use.pop() {
        assert_eq!(served.contents(&file), b"data");
    }
}

#[test]
fn a_pinned_file_outlives_its_name() {
    let served = serve();
    let handle = served.file(&served.root, "f").handle().clone();
    let mut pin = None;
    let removed = served.remove(
        &served.user,
        &served.root,
        name("f"),
        None,
        may_wait(),
        |file, _, _| {
            pin = Some(file.pin()?);
            Ok(())
        },
    );
    removed.unwrap().flush.wait().unwrap();
    served.close_idle();
    let file = served.follow(&handle).unwrap();
    served.put(&file, b"still here");
    assert_eq!(served.contents(&file), b"still here");
    drop((file, pin));
    assert_eq!(served.follow(&handle).err(), Some(Error::Stale));
    served.close_all_but_the_root();
}

#[test]
fn pins_have_a_limit_of_their_own_that_counts_files() {
    let served = serve();
    let pin = |held: usize| {
        let file = served.file(&served.root, &held.to_string());
        file.pin_for(PinUse::Required { held }).unwrap()
    };
    let mut pins: Vec<_> = (0..LIMIT / 4).map(pin).collect();
    let (extra, further) = (
        served.file(&served.root, "extra"),
        PinUse::Required { held: pins.len() },
    );
    assert_eq!(extra.pin_for(further).err(), Some(Error::Delay));
    assert!(extra.pin_for(PinUse::Required { held: 0 }).is_ok());
    assert!(pins[0].node().pin_for(further).is_ok());
    pins.pop();
    assert!(extra.pin_for(further).is_ok());
}

#[test]
fn a_removed_file_is_closed_at_once() {
    let served = serve();
    served.put(&served.file(&served.root, "f"), b"takes space");
    served.unlink(&served.root, "f").unwrap();
    assert_eq!(served.open_descriptors(), 1);
}

/// Other users have a limit on the memory of their pipes.
#[test]
#[ignore = "needs root"]
fn a_reader_that_keeps_its_pipes_leaves_some_for_others() {
    let served = serve();
    let file = served.file(&served.root, "f");
    served.put(&file, b"data");
    let hoard = |reader| {
        let read = || served.read_spliced(&served.user, reader, &file, 0, 4, may_wait());
        Vec::from_iter(std::iter::from_fn(|| read().unwrap()))
    };
    let hoards = [1, 2, 3].map(hoard);
    assert_eq!(hoards.map(|it| it.len()), [24, 6, 2]);
    assert_eq!(hoard(1).len(), 24);
}
