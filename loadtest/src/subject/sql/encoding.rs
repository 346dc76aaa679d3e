//! The text of a file of SQL, or the name of what it is instead.

use encoding_rs::{Encoding, UTF_8};

/// Where each format has its signature, and how to get SQL out of it.
const FORMATS: [(usize, &[u8], &str); 8] = [
    (0, b"PGDMP", "is an archive in pg_dump's custom format: turn it into SQL with `pg_restore -f`"),
    (257, b"ustar", "is a tar archive: if pg_dump made it, turn it into SQL with `pg_restore -f`"),
    (0, b"\x1f\x8b", "is compressed with gzip: unpack it"),
    (0, b"\x28\xb5\x2f\xfd", "is compressed with zstd: unpack it"),
    (0, b"\x04\x22\x4d\x18", "is compressed with lz4: unpack it"),
    (0, b"\xfd7zXZ", "is compressed with xz: unpack it"),
    (0, b"BZh", "is compressed with bzip2: unpack it"),
    (0, b"PK\x03\x04", "is a zip archive: unpack it"),
];
const DECLARATION: &[u8] = b"\nSET client_encoding = '";
/// A dump declares its encoding among its first settings.
const DECLARED_WITHIN: usize = 4096;

/// UTF-8, unless a byte-order mark or the dump itself says otherwise.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let is_in = |(at, signature, _): &&(usize, &[u8], _)| {
        bytes.get(*at..).is_some_and(|rest| rest.starts_with(signature))
    };
    if let Some((.., what)) = FORMATS.iter().find(is_in) {
        return Err(what);
    }
    let (text, _, is_damaged) =
        declared(&bytes[..bytes.len().min(DECLARED_WITHIN)]).unwrap_or(UTF_8).decode(bytes);
    if is_damaged || text.contains('\0') {
        return Err("is not plain text in UTF-8: save it so, or dump it with `pg_dump -E UTF8`");
    }
    // In a file that has line feeds, a lone carriage return is data.
    Ok(text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n"))
}

fn declared(head: &[u8]) -> Option<&'static Encoding> {
    let name = &head[memchr::memmem::find(head, DECLARATION)? + DECLARATION.len()..];
    let name = str::from_utf8(name.split(|byte| *byte == b'\'').next()?).ok()?;
    // Postgres's names, as the Encoding Standard spells them.
    Encoding::for_label(name.replace("WIN", "windows-").replace('_', "-").replace("LATIN9", "l9").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn a_comment_ends_at_any_kind_of_line_end() {
        for end in ["\n", "\r\n", "\r"] {
            assert_eq!(decode(format!("-- a{end}select 1{end}").as_bytes()).unwrap(), "-- a\nselect 1\n");
        }
        assert_eq!(decode(b"select '\r'\n").unwrap(), "select '\r'\n");
    }
}
