//! Handles outlive restarts and renames, and nothing else passes for one.

use crate::fixture::*;
use nfs4_export::*;
use std::fs;

/// Runs each case through the index of names, and again through `open_by_handle_at`.
macro_rules! both_ways {
    ($($case:ident,)*) => {
        mod by_name {
            $(#[test]
            fn $case() {
                super::$case(super::serve(false));
            })*
        }

        mod by_kernel_handle {
            $(#[test]
            #[ignore = "needs root"]
            fn $case() {
                super::$case(super::serve(true));
            })*
        }
    };
}

both_ways! {
    a_handle_survives_a_restart,
    a_handle_survives_the_renaming_of_its_parent,
    a_handle_survives_the_loss_of_one_of_two_names,
    a_handle_does_not_pass_to_the_next_user_of_its_inode,
    there_is_no_parent_outside_the_export,
}

fn serve(open_by_handle: bool) -> Served {
    let served = Served::with("", |settings| settings.open_by_handle = open_by_handle);
    assert_eq!(served.abilities().open_by_handle, open_by_handle);
    served
}

fn a_handle_survives_a_restart(served: Served) {
    let directory = served.make(&served.root, "a", NewFile::Directory);
    let file = served.file(&directory, "f");
    served.put(&file, b"kept");
    let (root, handle, before) = (
        served.root.handle().clone(),
        file.handle().clone(),
        served.stat(&file),
    );
    drop((directory, file));

    let served = served.restart();
    assert_eq!(*served.root.handle(), root);
    assert_eq!(
        served.resolve(&handle, Wait::Never).err(),
        Some(Error::WouldBlock)
    );
    let file = served.follow(&handle).unwrap();
    assert_eq!(served.contents(&file), b"kept");
    let after = served.stat(&file);
    assert_eq!((after.fsid, after.fileid), (before.fsid, before.fileid));
    assert_eq!(served.find("a/f").unwrap().handle(), &handle);
}

fn a_handle_survives_the_renaming_of_its_parent(served: Served) {
    let handle = served
        .make(
            &served.make(&served.root, "a", NewFile::Directory),
            "b",
            NewFile::Directory,
        )
        .handle()
        .clone();
    served.rename_in_root("a", "remote").unwrap();
    served.close_all_but_the_root();
    served.file(&served.follow(&handle).unwrap(), "one");
    fs::rename(served.path("remote"), served.path("local")).unwrap();
    served.close_all_but_the_root();
    served.file(&served.follow(&handle).unwrap(), "two");
    assert_eq!(
        served.names(&served.find("local/b").unwrap()),
        [b"one", b"two"]
    );
}

fn a_handle_survives_the_loss_of_one_of_two_names(served: Served) {
    let file = served.file(&served.root, "first");
    let linked = served.link(
        &served.user,
        &file,
        &served.root,
        name("second"),
        None,
        may_wait(),
    );
    linked.unwrap().flush.wait().unwrap();
    let handle = file.handle().clone();
    drop(file);
    served.unlink(&served.root, "second").unwrap();
    served.close_idle();
    assert_eq!(served.stat(&served.follow(&handle).unwrap()).links, 1);
    served.unlink(&served.root, "first").unwrap();
    assert_eq!(served.follow(&handle).err(), Some(Error::Stale));
}

/// ext4 and XFS hand a freed inode to the next file, unless another program is quicker.
fn a_handle_does_not_pass_to_the_next_user_of_its_inode(served: Served) {
    for _ in 0..50 {
        let old = served.file(&served.root, "f").handle().clone();
        served.close_idle();
        fs::remove_file(served.path("f")).unwrap();
        let new = served.file(&served.root, "f").handle().clone();
        assert_ne!(old.key(), new.key());
        assert_eq!(served.follow(&old).err(), Some(Error::Stale));
        served.close_idle();
        assert_eq!(served.follow(&old).err(), Some(Error::Stale));
        assert_eq!(served.follow(&new).unwrap().key(), new.key());
        served.unlink(&served.root, "f").unwrap();
    }
}

fn there_is_no_parent_outside_the_export(served: Served) {
    let outer = served.make(&served.root, "a", NewFile::Directory);
    let inner = served.make(&outer, "b", NewFile::Directory);
    let parent = |node| {
        served
            .parent(&served.user, node, may_wait())
            .map(|parent| parent.key())
    };
    assert_eq!(parent(&inner), Ok(outer.key()));
    assert_eq!(parent(&outer), Ok(served.root.key()));
    assert_eq!(parent(&served.root), Err(Error::NoEnt));
    fs::rename(served.path("a"), served.path("../a")).unwrap();
    assert_eq!(parent(&outer), Err(Error::NoEnt));
}

/// The tree is large enough to be watched.
#[test]
fn whatever_moves_between_searches_a_file_is_stale_only_while_it_is_outside() {
    let served = serve(false);
    let (inside, outside) = (served.path("top"), served.path("../outside"));
    let mut directories = vec![inside.clone(), outside];
    directories
        .iter()
        .for_each(|it| fs::create_dir(it).unwrap());
    let mut seed = 1_u64;
    let mut pick = |count: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % count
    };
    let mut files = Vec::new();
    for number in 0..400 {
        let parent = &directories[pick(directories.len())];
        let parent = Some(parent).filter(|it| it.starts_with(&inside));
        let directory = parent.unwrap_or(&inside).join(format!("d{number}"));
        fs::create_dir(&directory).unwrap();
        let path = directory.join(format!("f{number}"));
        fs::write(&path, "").unwrap();
        let name = path.strip_prefix(served.path("")).unwrap().to_str();
        let handle = served.find(name.unwrap()).unwrap().handle().clone();
        files.push((path, handle));
        directories.push(directory);
    }
    let mut answers = [0, 0];
    for _ in 0..300 {
        let (file, directory) = (pick(files.len()), 2 + pick(directories.len() - 2));
        let from = match pick(3) {
            0 => files[file].0.clone(),
            1 => files[file].0.parent().unwrap().into(),
            _ => directories[directory].clone(),
        };
        let target = &directories[if pick(5) == 0 {
            1
        } else {
            pick(directories.len())
        }];
        let to = target.join(from.file_name().unwrap());
        if !directories[..2].contains(&from) && fs::rename(&from, &to).is_ok() {
            let paths = files.iter_mut().map(|it| &mut it.0);
            for path in paths.chain(&mut directories) {
                if let Ok(rest) = path.strip_prefix(&from) {
                    *path = to.iter().chain(rest).collect();
                }
            }
        }
        served.close_all_but_the_root();
        let (path, handle) = &files[file];
        let outcome = loop {
            match served.follow(handle) {
                Err(Error::Searching) => std::thread::yield_now(),
                outcome => break outcome.map(|it| it.key()),
            }
        };
        let is_inside = path.starts_with(&inside);
        let expected = is_inside.then(|| handle.key()).ok_or(Error::Stale);
        assert_eq!(outcome, expected, "{path:?}");
        answers[usize::from(is_inside)] += 1;
    }
    assert!(answers.iter().all(|&count| count > 20), "{answers:?}");
}

#[test]
fn no_altered_handle_verifies() {
    let served = Served::new("");
    let good = served.file(&served.root, "f").handle().as_bytes().to_vec();
    assert!(served.verify(&good).is_ok());
    for bit in 0..good.len() * 8 {
        let mut altered = good.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        // Bit 9 makes it a handle of another kind.
        let expected = if bit < 32 && bit != 9 {
            Error::BadHandle
        } else {
            Error::Stale
        };
        assert_eq!(served.verify(&altered), Err(expected), "bit {bit}");
    }
    for len in (0..300).filter(|&len| len != good.len()) {
        let mut resized = good.clone();
        resized.resize(len, 0);
        assert_eq!(served.verify(&resized), Err(Error::BadHandle));
    }
}

#[test]
fn a_handle_is_stale_under_another_key_or_in_another_export() {
    let mut served = Served::new("");
    let handle = served.root.handle().clone();
    assert_eq!(Served::new("").verify(handle.as_bytes()), Err(Error::Stale));
    served.settings.handle_key = [8; 16];
    assert_eq!(
        served.restart().verify(handle.as_bytes()),
        Err(Error::Stale)
    );
}

#[test]
#[ignore = "needs root"]
fn both_ways_of_resolving_make_the_same_handles() {
    let mut served = serve(true);
    let handle = served.file(&served.root, "f").handle().clone();
    served.settings.open_by_handle = false;
    assert_eq!(served.restart().find("f").unwrap().handle(), &handle);
}

#[test]
fn a_lookup_finds_the_file_that_now_has_the_name_however_inode_numbers_are_reused() {
    let served = Served::new("");
    let mut keys = std::collections::HashSet::new();
    for round in 0..20_u8 {
        std::fs::write(served.path("f"), [round]).unwrap();
        let (first, second) = (served.find("f").unwrap(), served.find("f").unwrap());
        assert_eq!(first.handle(), second.handle());
        assert_eq!(served.contents(&second), [round]);
        assert!(keys.insert(first.key()));
        drop((first, second));
        std::fs::remove_file(served.path("f")).unwrap();
        if round % 2 == 0 {
            served.close_idle();
        }
    }
}
