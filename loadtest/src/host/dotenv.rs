//! The `.env` files of the working folder, which many services read for themselves.

const FILES: [&str; 4] = [".env", ".env.local", ".env.development", ".env.production"];

/// Each name and value. Every language has a dialect of its own, so no line is refused.
pub fn variables() -> Vec<(String, String)> {
    let variable = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let value = value.split(" #").next()?.trim();
        let name = name.trim_start_matches('\u{feff}').trim().trim_start_matches("export ").trim();
        Some((name.to_owned(), value.trim_matches(['"', '\'']).to_owned()))
    };
    let texts = FILES.iter().flat_map(std::fs::read);
    texts
        .flat_map(|text| String::from_utf8_lossy(&text).lines().filter_map(variable).collect::<Vec<_>>())
        .collect()
}
