//! Cuts a byte stream into Redis's values, in RESP2 or RESP3. The frames are the same however the stream was split.
//! Only the start of each string is kept, so a large value passes without being copied.

/// Enough for a key, a number or an error.
pub const KEPT_BYTES: usize = 1024;
const KEPT_ITEMS: usize = 1 << 16;
/// Redis's own limit for an inline command.
const LONGEST_LINE: usize = 64 << 10;
const DEEPEST: usize = 128;

/// A whole value. Of one that has others in it, only the outermost are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub head: Item,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Item {
    /// The byte that says its type.
    pub kind: u8,
    pub bytes: Vec<u8>,
    /// It is null, or a collection with nothing in it.
    pub is_nothing: bool,
}

impl Item {
    pub fn is_error(&self) -> bool {
        matches!(self.kind, b'-' | b'!')
    }
}

/// Nothing after it can be read.
#[derive(Debug)]
pub struct Malformed;

#[derive(Default)]
pub struct Frames {
    /// Whether a line that is no array is a command, as it is from a client.
    takes_inline: bool,
    line: Vec<u8>,
    /// A string, and how many of its bytes are still to come, with its line end.
    string: Option<(Item, usize)>,
    open: Vec<Collection>,
    frame: Frame,
}

struct Collection {
    left: usize,
    /// It only describes the value that follows it.
    is_attribute: bool,
}

impl Frames {
    pub fn of_client() -> Self {
        Self { takes_inline: true, ..Self::default() }
    }

    /// Takes bytes from `input` up to the end of the next frame, and returns the frame if it ended.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<Frame>, Malformed> {
        while !input.is_empty() {
            let has_ended =
                if self.string.is_some() { self.read_string(input) } else { self.read_line(input)? };
            if has_ended {
                return Ok(Some(std::mem::take(&mut self.frame)));
            }
        }
        Ok(None)
    }

    fn read_string(&mut self, input: &mut &[u8]) -> bool {
        let Some((mut item, left)) = self.string.take() else { return false };
        let (taken, rest) = input.split_at(left.min(input.len()));
        *input = rest;
        let wanted = left.saturating_sub(2).min(KEPT_BYTES - item.bytes.len()).min(taken.len());
        item.bytes.extend_from_slice(&taken[..wanted]);
        if taken.len() < left {
            self.string = Some((item, left - taken.len()));
            return false;
        }
        self.keep(item);
        self.end_value()
    }

    fn read_line(&mut self, input: &mut &[u8]) -> Result<bool, Malformed> {
        let end = input.iter().position(|byte| *byte == b'\n');
        let (taken, rest) = input.split_at(end.map_or(input.len(), |end| end + 1));
        *input = rest;
        if self.line.len() + taken.len() > LONGEST_LINE {
            return Err(Malformed);
        }
        if end.is_some() && self.line.is_empty() {
            return self.end_line(taken);
        }
        self.line.extend_from_slice(taken);
        if end.is_none() {
            return Ok(false);
        }
        let line = std::mem::take(&mut self.line);
        self.end_line(&line)
    }

    fn end_line(&mut self, line: &[u8]) -> Result<bool, Malformed> {
        let line = line.trim_ascii_end();
        if self.takes_inline && self.open.is_empty() && !line.starts_with(b"*") {
            let words = words(line).into_iter();
            self.frame.items = words.map(|bytes| Item { kind: b'$', bytes, is_nothing: false }).collect();
            return Ok(true);
        }
        let (&kind, text) = line.split_first().ok_or(Malformed)?;
        self.begin_value(kind, text)
    }

    fn begin_value(&mut self, kind: u8, text: &[u8]) -> Result<bool, Malformed> {
        let mut item = Item { kind, ..Item::default() };
        match kind {
            b'+' | b'-' | b':' | b',' | b'#' | b'(' => item.bytes = text[..text.len().min(KEPT_BYTES)].into(),
            b'_' => item.is_nothing = true,
            b'$' | b'!' | b'=' | b'*' | b'~' | b'>' | b'%' | b'|' if text == b"-1" => item.is_nothing = true,
            b'$' | b'!' | b'=' => {
                self.string = Some((item, length(text)? + 2));
                return Ok(false);
            }
            b'*' | b'~' | b'>' | b'%' | b'|' if self.open.len() < DEEPEST => {
                let left = length(text)? * if matches!(kind, b'%' | b'|') { 2 } else { 1 };
                let is_attribute = kind == b'|';
                if !is_attribute {
                    self.keep(Item { is_nothing: left == 0, ..item });
                }
                if left > 0 {
                    self.open.push(Collection { left, is_attribute });
                }
                return Ok(left == 0 && !is_attribute && self.end_value());
            }
            _ => return Err(Malformed),
        }
        self.keep(item);
        Ok(self.end_value())
    }

    fn keep(&mut self, item: Item) {
        match &self.open[..] {
            [] => self.frame.head = item,
            [outer] if !outer.is_attribute && self.frame.items.len() < KEPT_ITEMS => {
                self.frame.items.push(item)
            }
            _ => {}
        }
    }

    /// Returns whether that ends the frame too.
    fn end_value(&mut self) -> bool {
        while let Some(collection) = self.open.last_mut() {
            collection.left -= 1;
            if collection.left > 0 || self.open.pop().is_some_and(|ended| ended.is_attribute) {
                return false;
            }
        }
        true
    }
}

fn length(text: &[u8]) -> Result<usize, Malformed> {
    let length = str::from_utf8(text).ok().and_then(|text| text.parse::<u32>().ok());
    length.map(|length| length as usize).ok_or(Malformed)
}

/// The arguments of an inline command, or of a line of `MONITOR`, which quotes them in the same way.
pub fn words(mut line: &[u8]) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    while let [first, ..] = line.trim_ascii_start() {
        line = line.trim_ascii_start();
        let quote = line.split_off(..usize::from(matches!(first, b'"' | b'\''))).and_then(|it| it.first());
        let mut word = Vec::new();
        while let Some(&byte) = line.split_off_first() {
            let byte = match quote {
                None if byte.is_ascii_whitespace() => break,
                Some(quote) if byte == *quote => break,
                Some(b'"') if byte == b'\\' => unescape(&mut line),
                _ => byte,
            };
            if word.len() < KEPT_BYTES {
                word.push(byte);
            }
        }
        words.push(word);
    }
    words
}

fn unescape(line: &mut &[u8]) -> u8 {
    let hex = line
        .strip_prefix(b"x")
        .and_then(|rest| u8::from_str_radix(str::from_utf8(rest.get(..2)?).ok()?, 16).ok());
    if let Some(byte) = hex {
        *line = &line[3..];
        return byte;
    }
    match line.split_off_first() {
        Some(b'n') => b'\n',
        Some(b'r') => b'\r',
        Some(b't') => b'\t',
        Some(b'a') => 7,
        Some(b'b') => 8,
        other => other.copied().unwrap_or(b'\\'),
    }
}
