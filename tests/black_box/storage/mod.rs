//! One set of checks on each file system that people serve, with and without root.
//!
//! A [`Comparison`] serves one file system, and keeps a twin of it that no server touches. It takes each
//! step on both, and the twin's kernel says what the right answer is.

mod comparison;
mod events;
mod handles;
mod local;
mod opens;
mod random;
mod requests;
mod scripts;
mod step;
mod tree;
mod twin;

use nfs4_tests::{StorageKind, seed, sized};

use self::comparison::Comparison;
use self::random::Generator;
use self::step::User;

macro_rules! matrix {
    ($($name:ident: $kind:ident),+ $(,)?) => {$(
        mod $name {
            matrix!(@cell as_root, $kind, Root);
            matrix!(@cell as_user, $kind, Server);
        }
    )+};
    (@cell $name:ident, $kind:ident, $user:ident) => {
        mod $name {
            use super::super::*;

            #[tokio::test]
            #[ignore = "needs root"]
            async fn scripted() {
                run_scripts(StorageKind::$kind, User::$user).await;
            }

            #[tokio::test]
            #[ignore = "needs root"]
            async fn random() {
                run_random_steps(StorageKind::$kind, User::$user).await;
            }
        }
    };
}

matrix! {
    ext4: Ext4,
    xfs: Xfs,
    btrfs: Btrfs,
    tmpfs: Tmpfs,
    overlayfs: Overlayfs,
    squashfs: Squashfs,
    bindfs: Bindfs,
    mergerfs: Mergerfs,
    exfat: Exfat,
    ntfs: Ntfs,
    zfs: Zfs,
}

async fn run_scripts(kind: StorageKind, server: User) {
    let mut comparison = Comparison::start(kind, server, "the scripts".into()).await;
    for step in scripts::all() {
        comparison.take(step).await;
    }
    comparison.finish().await;
}

async fn run_random_steps(kind: StorageKind, server: User) {
    let mut comparison =
        Comparison::start(kind, server, format!("NFS4D_TEST_SEED={}", seed())).await;
    // Each cell of the matrix takes other steps.
    let mut generator = Generator::new(seed() << 8 | (kind as u64) << 4 | server as u64);
    for _ in 0..sized(300, 1000) {
        let step = generator.next(&comparison.tree, comparison.opens.len());
        comparison.take(step).await;
    }
    comparison.finish().await;
}
