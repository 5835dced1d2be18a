//! READDIR cookies. They are positive as signed numbers, since the Linux client uses them as file
//! positions, and 0, 1 and 2 are reserved.

use crate::error::{Error, Result};
use crate::handle::stable_hash;

const FIRST: u64 = 3;
/// ext4's offset for the end of a directory.
const LAST: u64 = i64::MAX as u64;

pub(crate) fn of_offset(offset: u64) -> u64 {
    offset.saturating_add(FIRST).min(LAST)
}

pub(crate) fn to_offset(cookie: u64) -> Result<u64> {
    match cookie {
        0 | LAST => Ok(cookie),
        FIRST..LAST => Ok(cookie - FIRST),
        _ => Err(Error::BadCookie),
    }
}

const HASH_BITS: u32 = 48;
/// Tells a hash from an offset that an earlier release gave out for the same directory. The
/// verifier cannot, since Linux clients zero it when their cache is dropped.
const HASHED: u64 = 0x2d53 << (HASH_BITS + 1);

/// A name's position in a listing whose offsets do not last.
pub(crate) fn hash(name: &[u8]) -> u64 {
    stable_hash(&[name]) >> (u64::BITS - HASH_BITS)
}

/// A cookie holds the least hash that is still to come. Names with one hash cannot be told apart,
/// so only the cookie of the last of them leads past them.
pub(super) fn of_hash(hash: u64, is_last_with_hash: bool) -> u64 {
    HASHED | hash << 1 | u64::from(is_last_with_hash)
}

/// The least hash that follows `cookie`. `was_hashed` says that earlier releases hashed this
/// directory too, into the top 62 bits of the same hash.
pub(crate) fn to_hash(cookie: u64, was_hashed: bool) -> Result<u64> {
    const FORMER_BITS: u32 = 62;
    match cookie {
        0 => Ok(0),
        _ if cookie ^ HASHED < 2 << HASH_BITS => Ok((cookie ^ HASHED).div_ceil(2)),
        _ if was_hashed && (FIRST..FIRST + (1 << FORMER_BITS)).contains(&cookie) => {
            Ok(((cookie - FIRST) >> (FORMER_BITS - HASH_BITS)) + 1)
        }
        _ => Err(Error::BadCookie),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_name_with_a_hash_leads_past_it() {
        for hash in [0, 7, (1 << HASH_BITS) - 1] {
            assert!((FIRST..LAST).contains(&of_hash(hash, true)));
            assert_eq!(to_hash(of_hash(hash, false), false), Ok(hash));
            assert_eq!(to_hash(of_hash(hash, true), false), Ok(hash + 1));
        }
    }

    #[test]
    fn a_former_cookie_is_understood_or_refused() {
        let former = (stable_hash(&[b"name"]) >> 2) + FIRST;
        assert_eq!(to_hash(former, true), Ok(hash(b"name") + 1));
        for cookie in [1, 2, of_offset(1), of_offset(1 << 40), LAST, u64::MAX] {
            assert_eq!(to_hash(cookie, false), Err(Error::BadCookie));
        }
    }
}
