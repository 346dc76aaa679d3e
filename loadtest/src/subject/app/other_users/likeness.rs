//! Tells whether one user got another's answer. Times, tokens and "from the cache" flags differ between any two
//! answers, so only what is always one way for the one user, and always another way for the other, is a mark.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use http::header::{CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE, LOCATION, SET_COOKIE};

use crate::load::{Answer, Miscoded};

/// A shorter value could be the same by chance.
const SHORTEST_SECRET: usize = 12;
const FORGERY: [&str; 3] = ["csrf", "xsrf", "authenticity_token"];
const SHORTEST_TOKEN: usize = 20;

/// One answer, or the lack of one.
#[derive(Clone, Default)]
pub(super) struct Seen {
    pub status: Option<u16>,
    /// How often it has each word, each word with its neighbour, and each header that tells versions of a page apart.
    features: HashMap<u64, u32>,
    pub is_miscoded: bool,
    pub is_compressed: bool,
    /// Each that it sets, as `NAME=VALUE`, if the value is long.
    pub cookies: Vec<Vec<u8>>,
    /// Its long words.
    tokens: HashSet<Vec<u8>>,
    /// One of its cookies goes with a CSRF token.
    guards_a_form: bool,
}

impl Seen {
    pub fn of(answer: &Answer) -> Self {
        let headers = answer.headers();
        let pairs = headers
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|it| it.as_bytes().split(|byte| *byte == b';').next());
        let is_long = |pair: &&[u8]| {
            pair.splitn(2, |byte| *byte == b'=').nth(1).is_some_and(|it| it.len() >= SHORTEST_SECRET)
        };
        let mut seen = Self {
            status: Some(answer.status().as_u16()),
            is_miscoded: Miscoded::of(answer).is_some(),
            is_compressed: headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity"),
            cookies: pairs.filter(is_long).map(Vec::from).collect(),
            ..Self::default()
        };
        seen.count(seen.status);
        for name in [CONTENT_TYPE, CONTENT_LANGUAGE, LOCATION] {
            seen.count((&name, headers.get(&name)));
        }
        // The marks between two words count too, as in `-50` or `11,50`.
        let is_of_a_word = |byte: &u8| !byte.is_ascii() || byte.is_ascii_alphanumeric();
        let pieces: Vec<&[u8]> =
            answer.body().chunk_by(|one, next| is_of_a_word(one) == is_of_a_word(next)).collect();
        let pieces = [&[&[][..]], &pieces[..], &[&[][..]]].concat();
        (1..=3).flat_map(|length| pieces.windows(length)).for_each(|run| seen.count(run));
        let is_a_token = |piece: &&&[u8]| piece.len() >= SHORTEST_TOKEN && piece.iter().all(is_of_a_word);
        seen.tokens = pieces.iter().filter(is_a_token).map(|token| token.to_vec()).collect();
        let speaks_of_forgery = |text: &[u8]| {
            FORGERY
                .iter()
                .any(|word| memchr::memmem::find(&text.to_ascii_lowercase(), word.as_bytes()).is_some())
        };
        seen.guards_a_form =
            seen.cookies.iter().any(|cookie| speaks_of_forgery(cookie) || speaks_of_forgery(answer.body()));
        seen
    }

    /// Whether it has a cookie that was made for the `filler`, or their token with no cookie for that.
    /// `own` is what its user gets from an empty cache.
    pub fn has_a_secret_of(&self, filler: &Self, own: &Self) -> bool {
        let has_token =
            || self.tokens.iter().any(|it| filler.tokens.contains(it) && !own.tokens.contains(it));
        self.cookies.iter().any(|it| filler.cookies.contains(it) && !own.cookies.contains(it))
            || (filler.guards_a_form && own.guards_a_form && self.cookies.is_empty() && has_token())
    }

    fn count(&mut self, feature: impl Hash) {
        *self
            .features
            .entry(BuildHasherDefault::<DefaultHasher>::default().hash_one(feature))
            .or_default() += 1;
    }

    fn has(&self, feature: u64) -> u32 {
        self.features.get(&feature).copied().unwrap_or(0)
    }
}

/// Each feature of the usual user's answers that another user's always have more or less often, with both counts.
pub(super) struct Marks(Vec<(u64, [u32; 2])>);

impl Marks {
    pub fn between(usual: &[Seen], other: &[Seen]) -> Self {
        let always = |answers: &[Seen], feature| {
            let times = answers.first()?.has(feature);
            answers.iter().all(|answer| answer.has(feature) == times).then_some(times)
        };
        let features = usual.first().into_iter().flat_map(|answer| answer.features.keys());
        let counts = features.filter_map(|it| Some((*it, [always(usual, *it)?, always(other, *it)?])));
        Self(counts.filter(|(_, [usual, other])| usual != other).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all these answers bear one mark of the usual user's, or else of the other's.
    pub fn are_on(&self, answers: &[Seen], of_the_usual: bool) -> bool {
        let side = usize::from(!of_the_usual);
        self.0
            .iter()
            .any(|(feature, counts)| answers.iter().all(|answer| answer.has(*feature) == counts[side]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen<const N: usize>(bodies: [&'static str; N]) -> [Seen; N] {
        bodies.map(|body| Seen::of(&Answer::new(body.into())))
    }

    #[test]
    fn a_csrf_token_is_anothers_if_it_comes_with_no_cookie_of_its_own() {
        let form = |token: &str, cookie: Option<&str>| {
            let mut answer = Answer::new(format!("<input value='{}'>", token.repeat(32)).into());
            let cookie = cookie.map(|it| format!("csrftoken={}", it.repeat(32)).parse().unwrap());
            answer.headers_mut().extend(cookie.map(|it| (SET_COOKIE, it)));
            Seen::of(&answer)
        };
        let [filler, own] = [form("a", Some("x")), form("b", Some("y"))];
        let answers = [form("a", None), form("c", Some("x")), form("c", Some("z")), form("b", None)];
        assert_eq!(answers.map(|it| it.has_a_secret_of(&filler, &own)), [true, true, false, false]);
    }

    #[test]
    fn only_a_steady_difference_marks_an_answer_as_anothers() {
        let ann = seen([
            "Hello Ann, at 1001, from db",
            "Hello Ann, at 1001, from cache",
            "Hello Ann, at 1003, from db",
        ]);
        let bob = seen(["Hello Bob, at 1002, from db", "Hello Bob, at 1002, from cache"]);
        let marks = Marks::between(&ann, &bob);
        assert!(marks.are_on(&seen(["Hello Ann, at 1004, from cache"]), true));
        assert!(!marks.are_on(&seen(["Hello Bob, at 1001, from cache"]), true));
        assert!(Marks::between(&ann, &seen(["Hello Ann, at 1002, from db"])).is_empty());
        // A count or an order can be all that differs.
        assert!(!Marks::between(&seen(["3 of 3, or 5"]), &seen(["5 of 3, or 5"])).is_empty());
        assert!(!Marks::between(&seen(["owes:50"]), &seen(["owes:-50"])).is_empty());
        assert!(!Marks::between(&seen(["a b c"]), &seen(["c b a"])).is_empty());
    }
}
