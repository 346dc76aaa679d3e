use http::{HeaderMap, Method};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn request(method: Method) -> HttpRequest {
    HttpRequest::new(&method, &"/".parse().unwrap(), &HeaderMap::new(), b"")
}

/// The status, the body, and whether the connection can be used again. The socket closes after `text`.
fn decoded(method: Method, text: &[u8], piece: usize) -> Result<(u16, String, bool), Malformed> {
    let mut decoder = Decoder::new(&request(method), 8);
    for piece in text.chunks(piece).chain([&[][..]]) {
        if decoder.feed(piece)? {
            break;
        }
    }
    let goes_on = decoder.allows_another();
    let answer = decoder.into_answer();
    Ok((answer.status().as_u16(), String::from_utf8_lossy(answer.body()).into(), goes_on))
}

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n2;a=b\r\nab\r\nA\r\n0123456789\r\n0\r\nx: y\r\n\r\n";

#[test]
fn every_framing_gives_the_same_answer_however_it_is_split() {
    let cases = [
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nEmpty:\r\n\r\nok", 200, "ok", true),
        ("HTTP/1.1 200 OK\r\ncontent-length: 2, 2\r\n\r\nok", 200, "ok", true),
        ("HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n0123456789", 200, "01234567", true),
        ("HTTP/1.1 503\r\ncontent-length: 0\r\nConnection: x, Close\r\n\r\n", 503, "", false),
        (CHUNKED, 200, "ab012345", true),
        ("HTTP/1.1 200 OK\r\ncontent-length:\r\n 2\r\nconnection: x,\r\n\tclose\r\n\r\nok", 200, "ok", false),
        ("HTTP/1.1 200 OK\r\n\r\nto end", 200, "to end", false),
        ("HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nok", 200, "ok", false),
        ("HTTP/1.0 200 OK\r\nconnection: keep-alive\r\ncontent-length: 2\r\n\r\nok", 200, "ok", true),
        ("HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", 204, "", true),
        ("HTTP/1.1 304 Not Modified\r\ncontent-length: 9\r\n\r\n", 304, "", true),
    ];
    for (text, status, body, goes_on) in cases {
        for piece in 1..=text.len() {
            assert_eq!(
                decoded(Method::GET, text.as_bytes(), piece),
                Ok((status, body.into(), goes_on)),
                "{text}"
            );
        }
    }
    let to_head = decoded(Method::HEAD, b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n", 99);
    assert_eq!(to_head, Ok((200, String::new(), true)));
}

#[test]
fn an_answer_that_is_cut_short_anywhere_is_no_answer() {
    for text in [CHUNKED, "HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n0123456789"] {
        for length in 0..text.len() {
            assert!(decoded(Method::GET, &text.as_bytes()[..length], 7).is_err(), "{}", &text[..length]);
        }
    }
}

#[test]
fn a_framing_that_cannot_be_trusted_is_refused() {
    let endless = format!("x: {}\r\n\r\n", "y".repeat(1 << 20));
    let rests = [
        "content-length: 2\r\ncontent-length: 3\r\n\r\nok!",
        "content-length: -2\r\n\r\nok",
        "transfer-encoding: chunked\r\n\r\n1\r\nok\r\n0\r\n\r\n",
        "transfer-encoding: chunked\r\n\r\n\r\n\r\n",
        &endless,
    ];
    for rest in rests {
        assert!(
            decoded(Method::GET, format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes(), 1 << 16).is_err(),
            "{rest:.60}"
        );
    }
}

#[test]
fn bytes_after_an_answer_end_the_connection() {
    let twice = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok".repeat(2);
    assert_eq!(decoded(Method::GET, twice.as_bytes(), 999), Ok((200, "ok".into(), false)));
}

#[test]
fn a_damaged_answer_is_judged_alike_whole_and_in_pieces() {
    let mut random = SmallRng::seed_from_u64(1);
    for _ in 0..5000 {
        let mut text = CHUNKED.as_bytes().to_vec();
        text[random.random_range(0..CHUNKED.len())] = random.random();
        let body = |piece| decoded(Method::GET, &text, piece).ok().map(|(status, body, _)| (status, body));
        assert_eq!(body(text.len()), body(random.random_range(1..9)), "{}", text.escape_ascii());
    }
}

#[test]
fn a_request_states_its_own_length() {
    let given = [("host", "shop"), ("content-length", "99"), ("transfer-encoding", "chunked")];
    let headers = given.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let written = |method, body| HttpRequest::new(&method, &"/a?b".parse().unwrap(), &headers, body).bytes;
    assert_eq!(written(Method::GET, b""), "GET /a?b HTTP/1.1\r\nhost: shop\r\n\r\n");
    assert_eq!(written(Method::POST, b""), "POST /a?b HTTP/1.1\r\nhost: shop\r\ncontent-length: 0\r\n\r\n");
    assert_eq!(written(Method::GET, b"hi"), "GET /a?b HTTP/1.1\r\nhost: shop\r\ncontent-length: 2\r\n\r\nhi");
}
