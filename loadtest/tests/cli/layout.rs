//! The map in `lib.rs` is true: a folder imports only those above it.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files
        .filter(|path| path.extension().is_some_and(|kind| kind == "rs") && !path.ends_with("tests.rs"))
        .collect()
}

#[test]
fn imports_run_one_way() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let map = fs::read_to_string(root.join("lib.rs")).unwrap();
    let order: Vec<&str> =
        map.lines().filter_map(|line| line.strip_prefix("//! | `")?.split('`').next()).collect();
    assert_eq!(
        order.len(),
        fs::read_dir(&root).unwrap().flatten().filter(|entry| entry.path().is_dir()).count()
    );
    for (place, folder) in order.iter().enumerate() {
        for file in sources(&root.join(folder)) {
            let text = fs::read_to_string(&file).unwrap();
            for path in text.split("mod tests {").next().unwrap().split("crate::").skip(1) {
                let module = path.split(|c: char| !c.is_alphabetic()).next().unwrap();
                assert!(order[..=place].contains(&module), "{} imports `{module}`", file.display());
            }
        }
    }
}
