use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use super::*;

const PLAIN: &[u8] = br#"{"top":["kettle","kettle","kettle","kettle"]}"#;
/// The same, by the reference encoders.
const BROTLI: &[u8] =
    b"\x1b,\x00\xf8\x8d\xd4b\xcd\x19\xee\x0459\xf2S}~\xaa\xad\xe0\xad\x95,:]%\tS\xc1\xc0yd\x96D9i\xc3\x0f";
const ZSTD: &[u8] = b"(\xb5/\xfd\x04X\xcd\x00\x00\x98{\"top\":[\"kettle\",]}\x01\x00i\x97%$-g@";

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

fn each_coding() -> [(&'static str, Vec<u8>); 4] {
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflate.write_all(PLAIN).unwrap();
    [
        ("gzip", gzip(PLAIN)),
        ("deflate", deflate.finish().unwrap()),
        ("br", BROTLI.into()),
        ("zstd", ZSTD.into()),
    ]
}

async fn decoded(header: (&'static str, &str), body: &[u8]) -> (Vec<u8>, Option<Miscoded>) {
    let mut answer = Answer::new(Bytes::copy_from_slice(body));
    answer.headers_mut().insert(header.0, header.1.parse().unwrap());
    decode(&mut answer).await;
    (answer.body().to_vec(), Miscoded::of(&answer).cloned())
}

async fn labelled(codings: &str, body: &[u8]) -> (Vec<u8>, Option<Miscoded>) {
    decoded(("content-encoding", codings), body).await
}

#[tokio::test]
async fn each_encoding_is_undone_alone_or_over_another() {
    let right = (PLAIN.to_vec(), None);
    for (name, body) in each_coding() {
        assert_eq!(labelled(name, &body).await, right, "{name}");
        assert_eq!(labelled(&format!("{name}, X-Gzip"), &gzip(&body)).await, right, "{name}");
    }
    assert_eq!(labelled("identity", PLAIN).await, right);
    assert_eq!(decoded(("transfer-encoding", "gzip, chunked"), &gzip(PLAIN)).await, right);
    assert_eq!(labelled("zstd", &ZSTD.repeat(2)).await, (PLAIN.repeat(2), None));
    assert_eq!(labelled("gzip", b"").await, (Vec::new(), None));
}

#[tokio::test]
async fn a_body_that_is_not_what_its_head_says_is_marked() {
    for (name, body) in each_coding() {
        for wrong in [PLAIN, &body[..body.len() / 2]] {
            assert_eq!(labelled(name, wrong).await.1, Some(Miscoded::NotAsClaimed(name)));
        }
        let unlabelled = (PLAIN.to_vec(), Some(Miscoded::Unlabelled(name)));
        assert_eq!(decoded(("content-type", "application/json"), &body).await, unlabelled);
        assert_eq!(labelled("gzip", &gzip(&body)).await, unlabelled);
        assert_eq!(decoded(("content-type", "application/gzip"), &body).await, (body, None));
    }
    assert_eq!(labelled("compress", PLAIN).await.1, Some(Miscoded::Unknown("`compress`".into())));
    assert_eq!(decoded(("content-type", "image/png"), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR").await.1, None);
}

#[tokio::test]
async fn a_small_body_cannot_decode_to_a_huge_one() {
    // Each block repeats one byte 131,072 times.
    let blocks = b"\x02\x00\x10 ".repeat(100_000);
    let frame = |window: u8| [b"(\xb5/\xfd\x00", &[window][..], &blocks].concat();
    for (name, bomb) in [("gzip", gzip(&[b' '; 1 << 16]).repeat(100_000)), ("zstd", frame(0x38))] {
        let (body, miscoded) = labelled(name, &bomb[..bomb.len().min(LONGEST_BODY)]).await;
        assert_eq!((body.len(), miscoded), (LONGEST_BODY, None), "{name}");
    }
    let with_a_window_of_64_gb = labelled("zstd", &frame(0xd0)).await;
    assert_eq!(with_a_window_of_64_gb.1, Some(Miscoded::NotAsClaimed("zstd")));
}
