use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use crate::{Decode, DecodeError, Encode, Reader, Writer};

const WORDS: usize = 3;

/// A set of small numbers (`bitmap4`), such as attributes or operations.
///
/// Bits 0 to 95 cover all that is defined. Of higher bits, only the fact that one was set is kept;
/// it counts as one more member in the set operations, and is encoded as bit 96.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Bitmap {
    words: [u32; WORDS],
    overflow: bool,
}

impl Bitmap {
    pub const EMPTY: Self = Self {
        words: [0; WORDS],
        overflow: false,
    };

    /// The set of the given bits.
    pub const fn of(bits: &[u32]) -> Self {
        let mut bitmap = Self::EMPTY;
        let mut index = 0;
        while index < bits.len() {
            bitmap.insert(bits[index]);
            index += 1;
        }
        bitmap
    }

    pub const fn is_empty(self) -> bool {
        self.words[0] | self.words[1] | self.words[2] == 0 && !self.overflow
    }

    #[inline]
    pub const fn contains(self, bit: u32) -> bool {
        let word = bit as usize / 32;
        word < WORDS && self.words[word] & (1 << (bit % 32)) != 0
    }

    #[inline]
    pub const fn insert(&mut self, bit: u32) {
        match bit as usize / 32 {
            word @ 0..WORDS => self.words[word] |= 1 << (bit % 32),
            _ => self.overflow = true,
        }
    }

    #[must_use]
    pub const fn with(mut self, bit: u32) -> Self {
        self.insert(bit);
        self
    }

    #[must_use]
    pub const fn union(self, other: Self) -> Self {
        let (a, b) = (self.words, other.words);
        Self {
            words: [a[0] | b[0], a[1] | b[1], a[2] | b[2]],
            overflow: self.overflow | other.overflow,
        }
    }

    #[must_use]
    pub const fn intersection(self, other: Self) -> Self {
        self.difference(self.difference(other))
    }

    #[must_use]
    pub const fn difference(self, other: Self) -> Self {
        let (a, b) = (self.words, other.words);
        Self {
            words: [a[0] & !b[0], a[1] & !b[1], a[2] & !b[2]],
            overflow: self.overflow & !other.overflow,
        }
    }

    pub const fn intersects(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub const fn is_subset(self, other: Self) -> bool {
        self.difference(other).is_empty()
    }

    /// The set bits up to 95, lowest first: the order in which attribute values are encoded.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = u32> {
        let [low, middle, mut high] = self.words.map(u64::from);
        let (mut bits, mut base) = (low | middle << 32, 0);
        std::iter::from_fn(move || {
            if bits == 0 {
                (bits, base) = (std::mem::take(&mut high), 64);
            }
            let lowest = (bits != 0).then(|| base + bits.trailing_zeros())?;
            bits &= bits - 1;
            Some(lowest)
        })
    }
}

impl BitOr for Bitmap {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

impl BitAnd for Bitmap {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.intersection(other)
    }
}

impl Sub for Bitmap {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.difference(other)
    }
}

impl FromIterator<u32> for Bitmap {
    fn from_iter<I: IntoIterator<Item = u32>>(bits: I) -> Self {
        bits.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl fmt::Debug for Bitmap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut set = f.debug_set();
        set.entries(self.iter());
        if self.overflow {
            set.finish_non_exhaustive()
        } else {
            set.finish()
        }
    }
}

impl Encode for Bitmap {
    /// Trailing zero words are left out.
    fn encode(&self, writer: &mut Writer) {
        let [low, middle, high] = self.words;
        let words = [low, middle, high, u32::from(self.overflow)];
        let len = words
            .iter()
            .rposition(|&word| word != 0)
            .map_or(0, |last| last + 1);
        writer.put(&words[..len]);
    }
}

impl Decode for Bitmap {
    fn decode(reader: &mut Reader) -> Result<Self, DecodeError> {
        let mut bitmap = Self::EMPTY;
        for index in 0..reader.length(usize::MAX)? {
            let word: u32 = reader.get()?;
            match bitmap.words.get_mut(index) {
                Some(kept) => *kept = word,
                None => bitmap.overflow |= word != 0,
            }
        }
        Ok(bitmap)
    }
}
