//! What a link looks like before it is requested: a static file, a sign-out, or something that destroys.
//! A page that is wrongly skipped costs little, so these lean towards yes.

use percent_encoding::percent_decode_str;

const STATIC_EXTENSIONS: [&str; 42] = [
    "css",
    "js",
    "mjs",
    "map",
    "wasm",
    "webmanifest",
    "png",
    "jpg",
    "jpeg",
    "gif",
    "svg",
    "ico",
    "webp",
    "avif",
    "bmp",
    "tif",
    "tiff",
    "woff",
    "woff2",
    "ttf",
    "otf",
    "eot",
    "mp3",
    "mp4",
    "m4a",
    "mov",
    "ogg",
    "wav",
    "webm",
    "pdf",
    "doc",
    "docx",
    "xls",
    "xlsx",
    "zip",
    "gz",
    "tgz",
    "tar",
    "xz",
    "exe",
    "dmg",
    "iso",
];
const STATIC_TYPES: [&str; 10] =
    ["image/", "font", "audio/", "video/", "/css", "javascript", "ecmascript", "/wasm", "/pdf", "/zip"];

// These are looked for in `words`, so a space is the edge of a word.
const SIGNING_OUT: [&str; 18] = [
    " logout",
    "logout ",
    " logoff",
    "logoff ",
    " signout",
    "signout ",
    " signoff",
    " log out ",
    " log off ",
    " sign out ",
    " sign off ",
    " end session ",
    " session destroy ",
    " sessions destroy ",
    " abmelden ",
    " deconnexion ",
    " déconnexion ",
    " cerrar sesi",
];
const DESTROYING: [&str; 17] = [
    "delete",
    "remove",
    "purge",
    "destroy",
    "unsubscribe",
    " erase",
    " wipe",
    " flush",
    " revoke",
    " deactivate",
    " disconnect",
    " rollback ",
    " trash ",
    " disable ",
    " cancel ",
    " clear ",
    " reset ",
];
const SIGNING_IN: [&str; 5] = ["login", " log in ", "signin ", " sign in ", " auth"];

/// `target` is a path, with or without its query.
pub fn like_a_static_file(target: &str) -> bool {
    let path = target.split_once('?').map_or(target, |(path, _)| path);
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    STATIC_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
}

pub fn like_a_static_type(content_type: &str) -> bool {
    has_any(&content_type.to_ascii_lowercase(), &STATIC_TYPES)
}

pub fn like_signing_in(text: &str) -> bool {
    has_any(&words(text), &SIGNING_IN)
}

pub fn like_signing_out(text: &str) -> bool {
    has_any(&words(text), &SIGNING_OUT)
}

pub fn like_destroying(text: &str) -> bool {
    has_any(&words(text), &DESTROYING)
}

fn has_any(text: &str, parts: &[&str]) -> bool {
    // It runs for each line of a log, and on short texts this is quicker than `str::contains`.
    parts.iter().any(|part| memchr::memmem::find(text.as_bytes(), part.as_bytes()).is_some())
}

/// In lower case, each between single spaces: `/Special:UserLogout` is ` special user logout `.
fn words(text: &str) -> String {
    let mut words = String::with_capacity(text.len() + 8);
    let mut previous = ' ';
    words.push(' ');
    for letter in percent_decode_str(text).decode_utf8_lossy().chars().chain([' ']) {
        let ends_word = !letter.is_alphabetic() || (letter.is_uppercase() && previous.is_lowercase());
        if ends_word && previous.is_alphabetic() {
            words.push(' ');
        }
        if letter.is_alphabetic() {
            words.extend(letter.to_lowercase());
        }
        previous = letter;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_out_is_known_in_any_spelling_but_not_across_words() {
        for text in ["/logout/", "/sign_out", "/LogOff", "/Special%3AUserLogout", "/?do=log-out", "Sign  out"]
        {
            assert!(like_signing_out(text), "{text}");
        }
        for text in ["/catalog/outdoor", "/blog-outline", "/design/office", "/login"] {
            assert!(!like_signing_out(text), "{text}");
        }
    }

    #[test]
    fn a_static_file_is_known_by_its_path_and_not_by_its_query() {
        assert!(like_a_static_file("/app.min.JS?v=3"));
        assert!(!like_a_static_file("/search?q=app.js"));
        assert!(!like_a_static_file("/chart.js/releases"));
    }
}
