//! The ways in which Postgres sends a number of nine digits.

/// As text, and in binary as an integer of either width, a `float8` and a `numeric`.
pub fn of(number: i64) -> Vec<Vec<u8>> {
    let in_base_10000 = [number / 100_000_000, number / 10_000 % 10_000, number % 10_000];
    let numeric = in_base_10000.iter().flat_map(|digit| (*digit as u16).to_be_bytes()).collect();
    vec![
        number.to_string().into(),
        (number as u32).to_be_bytes().into(),
        (number as f64).to_be_bytes().into(),
        numeric,
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn they_are_the_ends_of_what_postgres_sends() {
        // From textsend, int8send, float8send and numeric_send of 123456789.
        let sent =
            ["313233343536373839", "00000000075bcd15", "419d6f3454000000", "0003000200000000000109291a85"];
        for (ours, sent) in super::of(123_456_789).iter().zip(sent) {
            let ours: String = ours.iter().map(|byte| format!("{byte:02x}")).collect();
            assert!(sent.ends_with(&ours), "{ours} in {sent}");
        }
    }
}
