//! File handles: a real one that has been changed in any way is refused, and so is any other.
#![no_main]

use std::net::SocketAddr;
use std::sync::LazyLock;

use nfs4_export::policy::{ExportSpec, Options};
use nfs4_export::{Exports, Handle, MayWait, Settings};

#[expect(clippy::disallowed_methods, reason = "the fuzzer's thread may wait")]
fn may_wait() -> MayWait {
    MayWait::here()
}

static SERVED: LazyLock<(Exports, Handle)> = LazyLock::new(|| {
    let home = nfs4_fuzz::home();
    let exports = Exports::new(Settings::new([7; 16], home.join("state"))).unwrap();
    assert!(
        exports
            .load(
                &[ExportSpec::for_loopback(
                    home.join("export"),
                    Options::default()
                )],
                may_wait()
            )
            .is_empty()
    );
    let root = exports
        .root(
            &SocketAddr::from(([127, 0, 0, 1], 700)).into(),
            may_wait().into(),
        )
        .unwrap();
    (exports, root)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (exports, root) = &*SERVED;
    let real = root.as_bytes().iter().chain(std::iter::repeat(&0));
    let altered: Vec<u8> = input.iter().zip(real).map(|(a, b)| a ^ b).collect();
    for bytes in [input, &altered] {
        let verified = exports.verify(bytes);
        assert_eq!(verified.is_ok(), bytes == root.as_bytes());
        if let Ok(handle) = verified {
            exports.resolve(&handle, may_wait().into()).unwrap();
        }
    }
});
