//! A whole server on a temporary directory, with two clients, reloads and planned stops: every
//! COMPOUND is answered, none with SERVERFAULT, and nothing outside the writable exports changes.
#![no_main]

mod known;
mod peer;
mod rig;
mod step;

use std::sync::{LazyLock, Mutex};

use peer::Peer;
use rig::Rig;
use step::Step;
use tokio::runtime::{Builder, Runtime};

static RIG: LazyLock<Mutex<Rig>> = LazyLock::new(|| Mutex::new(Rig::new()));
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&minors, input)) = input.split_first() else {
        return;
    };
    let minors = [minors % 3, minors / 3 % 3].map(u32::from);
    let steps = Step::decode_all(minors, input);
    let rig = &mut *RIG.lock().unwrap();
    rig.prepare(steps.iter().any(|it| matches!(it, Step::Restart)));
    let before = rig.times_outside();
    let mut peers = [Peer::new("one", minors[0]), Peer::new("two", minors[1])];
    for step in steps {
        match step {
            Step::Act(who, action) => RUNTIME.block_on(peers[who].act(rig.address(), action)),
            Step::ChangeLocally(directory) => rig.change_locally(directory),
            Step::Reload(rules) => rig.reload(rules),
            Step::Restart => {
                rig.restart();
                (peers.iter_mut()).for_each(|it| RUNTIME.block_on(it.disconnect()));
            }
        }
    }
    (peers.iter_mut()).for_each(|it| RUNTIME.block_on(it.disconnect()));
    assert_eq!(rig.times_outside(), before);
});
