//! Reducing the rounds of a measurement to one figure.

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The distance from the slowest round to the fastest, as a part of the median.
pub fn spread(rates: &[f64]) -> f64 {
    let rates = || rates.iter().copied();
    (rates().fold(0.0, f64::max) - rates().fold(f64::INFINITY, f64::min)) / median(rates())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_and_the_spread_ignore_the_order_of_the_rounds() {
        let (odd, even) = ([9.0, 1.0, 4.0], [6.0, 1.0, 11.0, 4.0]);
        assert_eq!((median(odd), spread(&odd)), (4.0, 2.0));
        assert_eq!((median(even), spread(&even)), (5.0, 2.0));
    }
}
