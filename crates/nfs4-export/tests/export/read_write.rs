//! Reading and writing.

use crate::fixture::*;
use nfs4_export::*;

#[test]
fn a_read_says_whether_it_reached_the_end() {
    let served = Served::new("");
    let file = served.file(&served.root, "f");
    served.put(&file, b"abcd");
    for (offset, count, bytes, eof) in [
        (0, 3, "abc", false),
        (1, 3, "bcd", true),
        (2, 9, "cd", true),
        (0, 0, "", false),
        (4, 1, "", true),
        (u64::MAX, 9, "", true),
    ] {
        let expected = Ok(Data {
            bytes: bytes.into(),
            eof,
        });
        assert_eq!(
            served.read(&served.user, &file, offset, count, may_wait().into()),
            expected
        );
        let hurried = served.read(&served.user, &file, offset, count, Wait::Never);
        assert!(hurried == expected || hurried == Err(Error::WouldBlock));
    }
}

#[test]
fn only_regular_files_take_data_and_only_below_the_largest_offset() {
    let served = Served::new("");
    let write = |node: &Node, offset| {
        served
            .write(
                &served.user,
                node,
                offset,
                b"xy",
                Stability::Unstable,
                may_wait(),
            )
            .err()
    };
    let file = served.file(&served.root, "f");
    assert_eq!(write(&file, u64::MAX), Some(Error::FBig));
    assert_eq!(write(&file, i64::MAX as u64 - 1), Some(Error::FBig));
    for (node, error) in [
        (served.root.clone(), Error::IsDir),
        (
            served.make(&served.root, "fifo", NewFile::Fifo),
            Error::WrongType,
        ),
        (
            served.make(&served.root, "link", NewFile::Symlink(b"f")),
            Error::Symlink,
        ),
    ] {
        assert_eq!(write(&node, 0), Some(error));
        assert_eq!(
            served.read(&served.user, &node, 0, 1, may_wait().into()),
            Err(error)
        );
    }
}
