//! One thread's requests, with a slot, an owner and files of its own.

use nfs4_state::*;

use crate::peer::{Peer, Server, complete};

/// A thread opens this many files in turn. None has other state, so each OPEN makes its file's.
const FILES: u64 = 64;

#[derive(Clone, Copy)]
pub enum Workload {
    /// All in one request.
    OpenClose,
    /// Each operation in a request of its own.
    SequencedOpenClose,
    /// The same, for a lock owner that already has its stateid.
    SequencedLockUnlock,
    /// The same, for the stateid checks of a WRITE and a READ.
    SequencedWriteRead,
}

pub struct Worker<'a> {
    state: &'a StateManager<Server>,
    peer: Peer,
    index: u32,
    workload: Workload,
    /// 24 bytes, as the Linux client's are.
    owner: String,
    sequence: u32,
}

impl<'a> Worker<'a> {
    pub fn new(
        state: &'a StateManager<Server>,
        peer: Peer,
        index: u32,
        workload: Workload,
    ) -> Self {
        Self {
            state,
            peer,
            index,
            workload,
            owner: format!("open id:{index:016}"),
            sequence: 0,
        }
    }

    // An instruction counter finds it by its name.
    #[inline(never)]
    pub fn run_pairs(&mut self, pairs: u64) {
        match self.workload {
            Workload::OpenClose => self.open_and_close(pairs),
            Workload::SequencedOpenClose => self.open_and_close_in_turn(pairs),
            Workload::SequencedLockUnlock => self.lock_and_unlock_in_turn(pairs),
            Workload::SequencedWriteRead => self.write_and_read_in_turn(pairs),
        }
    }

    fn open_and_close(&mut self, pairs: u64) {
        let slot = self.next_request();
        for pair in 0..pairs {
            let file = self.file(pair);
            let open = self.open(&slot, file);
            self.close(&slot, open, file);
        }
    }

    fn open_and_close_in_turn(&mut self, pairs: u64) {
        for pair in 0..pairs {
            let file = self.file(pair);
            let open = self.request(|this, slot| this.open(slot, file));
            self.request(|this, slot| this.close(slot, open, file));
        }
    }

    fn lock_and_unlock_in_turn(&mut self, pairs: u64) {
        let (file, range, owner) = (self.file(0), Range::ALL, self.owner.clone());
        let open = self.request(|this, slot| this.open(slot, file));
        let mut locker = Locker::New {
            open,
            owner: owner.as_bytes(),
        };
        let wanted = LockRequest {
            file,
            range,
            kind: LockKind::Write,
            reclaim: false,
            blocking: None,
        };
        for _ in 0..pairs {
            let locked =
                self.request(|this, slot| complete(this.state.lock(slot, locker, &wanted)));
            let Locked::Granted(lock) = locked else {
                panic!("the lock was denied");
            };
            let unlocked = self.request(|this, slot| this.state.unlock(slot, lock, file, range));
            let unlocked = unlocked.unwrap();
            assert_eq!(unlocked.seqid, lock.seqid + 1);
            locker = Locker::Existing(unlocked);
        }
        self.request(|this, slot| this.close(slot, open, file));
    }

    fn write_and_read_in_turn(&mut self, pairs: u64) {
        let file = self.file(0);
        let open = self.request(|this, slot| this.open(slot, file));
        for io in (0..pairs).flat_map(|_| [Modes::WRITE, Modes::READ]) {
            self.request(|this, slot| {
                let permit = this.state.check_io(slot, open, file, io).unwrap();
                assert_eq!(permit.file().map(FileRef::key), Some(file));
            });
        }
        self.request(|this, slot| this.close(slot, open, file));
    }

    fn open(&self, slot: &Slot<Server>, file: FileKey) -> StateId {
        let opened = complete(async {
            let admission = self
                .state
                .admit_open(slot, self.owner.as_bytes(), Claim::New)
                .await?;
            let share = Share::new(Modes::BOTH, Modes::NONE);
            Ok(self.state.reserve(&admission, file, share).await?.commit())
        });
        assert_eq!((opened.stateid.seqid, opened.needs_confirm), (1, false));
        opened.stateid
    }

    fn close(&self, slot: &Slot<Server>, open: StateId, file: FileKey) {
        let closed = complete(self.state.close(slot, open, file));
        assert_eq!(closed, StateId::INVALID);
    }

    fn request<T>(&mut self, operation: impl FnOnce(&Self, &Slot<Server>) -> T) -> T {
        let slot = self.next_request();
        let outcome = operation(self, &slot);
        slot.finish(Some(()));
        outcome
    }

    fn next_request(&mut self) -> Slot<Server> {
        self.sequence = self.sequence.wrapping_add(1);
        self.peer.sequence(self.state, self.index, self.sequence)
    }

    fn file(&self, pair: u64) -> FileKey {
        FileKey {
            fs: 1,
            inode: u64::from(self.index) * FILES + pair % FILES,
            generation: 1,
        }
    }
}
