//! Listing directories.

use crate::fixture::*;
use nfs4_export::*;
use std::fs;
use std::ops::ControlFlow;

#[test]
fn removing_entries_while_listing_them_skips_none() {
    let full = std::env::var_os("NFS4D_TEST_FULL").is_some_and(|value| value == "1");
    let count = if full { 20_000 } else { 1_500 };
    let served = Served::new("");
    let directory = served.make(&served.root, "d", NewFile::Directory);
    for number in 0..count {
        fs::write(served.path(&format!("d/entry-{number}")), "").unwrap();
    }
    let (mut cookie, mut removed, mut eof) = (0, 0, false);
    while !eof {
        let mut page = Vec::new();
        let listed = served.readdir(&served.user, &directory, cookie, may_wait(), |entry| {
            if page.len() == 70 {
                return ControlFlow::Break(());
            }
            assert!((3..=i64::MAX as u64).contains(&entry.cookie));
            cookie = entry.cookie;
            page.push(String::from_utf8(entry.name.as_bytes().to_vec()).unwrap());
            ControlFlow::Continue(())
        });
        eof = listed.unwrap();
        for text in page {
            served.unlink(&directory, &text).unwrap();
            removed += 1;
        }
    }
    assert_eq!(removed, count);
    served.unlink(&served.root, "d").unwrap();
}

#[test]
fn reserved_cookies_are_refused() {
    let served = Served::new("");
    for cookie in [1, 2, u64::MAX] {
        let listed = served.readdir(&served.user, &served.root, cookie, may_wait(), |_| {
            ControlFlow::Continue(())
        });
        assert_eq!(listed, Err(Error::BadCookie));
    }
}

#[test]
fn an_entry_has_its_files_bytes_handle_and_attributes_and_nothing_follows_the_last() {
    let served = Served::new("");
    let latin_1 = Name::new(b"caf\xe9").unwrap();
    let file = served
        .create_file(
            &served.user,
            EntryName::new(&served.root, latin_1),
            CreateMode::Guarded,
            &size(5),
            None,
            may_wait(),
        )
        .unwrap()
        .node;
    let expected = served.stat(&file);
    assert_eq!(expected.size, 5);
    let mut cookies = Vec::new();
    let listed = served.readdir(&served.user, &served.root, 0, may_wait(), |entry| {
        assert_eq!((entry.name, entry.fileid), (latin_1, expected.fileid));
        assert_eq!(entry.attributes(), Ok(expected));
        assert_eq!(
            entry.handle_and_attributes(),
            Ok((file.handle().clone(), expected))
        );
        cookies.push(entry.cookie);
        ControlFlow::Continue(())
    });
    assert_eq!((listed, cookies.len()), (Ok(true), 1));
    let rest = served.readdir(&served.user, &served.root, cookies[0], may_wait(), |_| {
        ControlFlow::Break(())
    });
    assert_eq!(rest, Ok(true));
}
