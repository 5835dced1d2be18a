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
