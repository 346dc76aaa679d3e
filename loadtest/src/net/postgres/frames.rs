//! Cuts a byte stream into Postgres's frames: a tag, a length that includes itself, and a body.
//! The frames are the same however the stream was split.

/// Postgres refuses anything longer.
const LONGEST: usize = 1 << 30;
const HEAD: usize = 5;

pub struct Frame<'a> {
    pub tag: u8,
    /// As much of the start of the body as was asked for.
    pub body: &'a [u8],
}

/// A length that no frame can have. Nothing after it can be read.
#[derive(Debug)]
pub struct BadLength;

#[derive(Default)]
pub struct Frames {
    /// The head and the kept part of a frame that has not all arrived.
    partial: Vec<u8>,
    /// How much of that frame has arrived, kept or not.
    arrived: usize,
}

impl Frames {
    pub fn at_boundary(&self) -> bool {
        self.arrived == 0
    }

    /// Takes bytes from `input` up to the end of the next frame, and returns the frame if it ended.
    /// `keep` says how much of a body is wanted for a tag, so that rows pass without being copied.
    pub fn next<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
        keep: impl Fn(u8) -> usize,
    ) -> Result<Option<Frame<'a>>, BadLength> {
        if self.at_boundary() {
            if let Some(frame) = size(input)?.and_then(|size| input.split_off(..size)) {
                let kept = (frame.len() - HEAD).min(keep(frame[0]));
                return Ok(Some(Frame { tag: frame[0], body: &frame[HEAD..HEAD + kept] }));
            }
            self.partial.clear();
            self.partial.shrink_to(4096);
        }
        self.take(input, HEAD, HEAD);
        let Some(size) = size(&self.partial)? else { return Ok(None) };
        let tag = self.partial[0];
        self.take(input, size, HEAD + keep(tag));
        if self.arrived < size {
            return Ok(None);
        }
        self.arrived = 0;
        Ok(Some(Frame { tag, body: &self.partial[HEAD..] }))
    }

    /// Takes input until `until` bytes of the frame have arrived, and keeps the frame's first `kept`.
    fn take(&mut self, input: &mut &[u8], until: usize, kept: usize) {
        let (taken, rest) = input.split_at(until.saturating_sub(self.arrived).min(input.len()));
        let room = kept.saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&taken[..room.min(taken.len())]);
        self.arrived += taken.len();
        *input = rest;
    }
}

/// The size of the frame that starts here, tag included, once its head has arrived.
fn size(bytes: &[u8]) -> Result<Option<usize>, BadLength> {
    let Some(&[_, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    if (4..=LONGEST).contains(&length) { Ok(Some(length + 1)) } else { Err(BadLength) }
}

/// Takes a string that ends in a zero byte.
pub fn string<'a>(body: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = body.split_off(..body.iter().position(|byte| *byte == 0)?)?;
    body.split_off_first();
    Some(text)
}

/// The parameters of a Bind, from just after its two names, as far as they were kept. NULL is empty.
pub fn parameters(mut body: &[u8]) -> Vec<&[u8]> {
    fn count(body: &mut &[u8]) -> Option<usize> {
        Some(u16::from_be_bytes(body.split_off(..2)?.try_into().ok()?).into())
    }
    let count =
        count(&mut body).and_then(|formats| body.split_off(..2 * formats)).and_then(|_| count(&mut body));
    let next = |_| {
        let length = i32::from_be_bytes(body.split_off(..4)?.try_into().ok()?);
        body.split_off(..usize::try_from(length).unwrap_or(0))
    };
    (0..count.unwrap_or(0)).map_while(next).collect()
}

/// One field of an ErrorResponse: `C` is its SQLSTATE, and `M` its message.
pub fn error_field(mut body: &[u8], wanted: u8) -> String {
    let found = std::iter::from_fn(|| string(&mut body)).find_map(|field| field.strip_prefix(&[wanted]));
    String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
}
