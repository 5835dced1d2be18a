//! Which kinds of users have sent requests on one connection lately. It takes no lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::runtime::clock;

/// These times are in milliseconds.
const SHARED_FOR: u64 = 10_000;
const LIGHT_USER_STAYS: u64 = 100;
/// A user who waits for a sync sends nothing meanwhile.
const LIGHT_USER_MAY_RETURN: u64 = 2000;
const HEAVY_USER_STAYS: u64 = 1000;
/// Heavy users whose uids have the same remainder displace each other, and may then pass for light.
const HEAVY_USERS: usize = 13;

/// A user is stored as its uid plus one, so that zero means none. A time of zero has passed.
#[derive(Default)]
pub(super) struct RecentUsers {
    last: AtomicU64,
    shared_until: AtomicU64,
    has_light_user_until: AtomicU64,
    heavy: [HeavyUser; HEAVY_USERS],
}

#[derive(Default)]
struct HeavyUser {
    user: AtomicU64,
    until: AtomicU64,
}

fn now() -> u64 {
    clock::now().as_millis()
}

/// Writes the cache line only if the value changes.
fn update(value: &AtomicU64, new: u64) {
    if value.load(Relaxed) != new {
        value.store(new, Relaxed);
    }
}

fn lasts(until: &AtomicU64) -> bool {
    let until = until.load(Relaxed);
    until != 0 && now() < until
}

impl RecentUsers {
    #[inline]
    pub(super) fn note_request(&self, uid: u32) {
        let (user, last) = (u64::from(uid) + 1, self.last.load(Relaxed));
        if user == last {
            return;
        }
        self.last.store(user, Relaxed);
        if last != 0 {
            let (now, heavy) = (now(), &self.heavy[uid as usize % HEAVY_USERS]);
            update(&self.shared_until, now + SHARED_FOR);
            if heavy.user.load(Relaxed) != user || heavy.until.load(Relaxed) <= now {
                update(&self.has_light_user_until, now + LIGHT_USER_STAYS);
            }
        }
    }

    /// The user has filled its window, or has large WRITEs waiting.
    pub(super) fn note_heavy(&self, uid: u32) {
        let heavy = &self.heavy[uid as usize % HEAVY_USERS];
        update(&heavy.user, u64::from(uid) + 1);
        update(&heavy.until, now() + HEAVY_USER_STAYS);
    }

    pub(super) fn are_several(&self) -> bool {
        lasts(&self.shared_until)
    }

    /// Whether a user that is not heavy has just followed another.
    pub(super) fn has_light_user(&self) -> bool {
        lasts(&self.has_light_user_until)
    }

    pub(super) fn had_light_user_lately(&self) -> bool {
        let until = self.has_light_user_until.load(Relaxed);
        until != 0 && now() < until + LIGHT_USER_MAY_RETURN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_or_only_heavy_users_make_nobody_wait() {
        let users = RecentUsers::default();
        let marks =
            || [&users.shared_until, &users.has_light_user_until].map(|it| it.load(Relaxed) != 0);
        [0, 0].into_iter().for_each(|uid| users.note_request(uid));
        assert_eq!(marks(), [false, false]);
        for uid in [0, 1000] {
            users.note_heavy(uid);
            users.heavy[uid as usize % HEAVY_USERS]
                .until
                .store(u64::MAX, Relaxed);
        }
        [1000, 0]
            .into_iter()
            .for_each(|uid| users.note_request(uid));
        assert_eq!(marks(), [true, false]);
        users.note_request(1002);
        assert_eq!(marks(), [true, true]);
    }
}
