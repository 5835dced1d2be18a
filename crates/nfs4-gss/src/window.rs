//! Which sequence numbers a context has used (RFC 2203 section 5.3.3.1).

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Never,
    Before,
    /// The number is below the window, so it is not known whether it was used.
    TooOld,
}

/// An entry holds the latest number that is equal to its index modulo the length, plus one.
pub struct Window {
    entries: Box<[u32]>,
    highest: u32,
}

impl Window {
    pub const LENGTH: u32 = 1024;

    /// `number` is below [`MAX_SEQUENCE`](crate::MAX_SEQUENCE).
    pub fn record(&mut self, number: u32) -> Seen {
        if self.highest.saturating_sub(number) >= Self::LENGTH {
            return Seen::TooOld;
        }
        self.highest = self.highest.max(number);
        let entry = &mut self.entries[(number % Self::LENGTH) as usize];
        if std::mem::replace(entry, number + 1) == number + 1 {
            Seen::Before
        } else {
            Seen::Never
        }
    }
}

impl Default for Window {
    fn default() -> Self {
        Self {
            entries: vec![0; Self::LENGTH as usize].into(),
            highest: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_new_once_in_any_order_within_the_window() {
        let mut window = Window::default();
        for (number, seen) in [
            (0, Seen::Never),
            (0, Seen::Before),
            (5, Seen::Never),
            (3, Seen::Never),
            (5, Seen::Before),
            (1027, Seen::Never),
            (3, Seen::TooOld),
            (4, Seen::Never),
            (5, Seen::Before),
            (1027, Seen::Before),
        ] {
            assert_eq!(window.record(number), seen, "{number}");
        }
    }
}
