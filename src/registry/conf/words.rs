//! Splits the bytes of a `dat.conf` into rows of words: encodings, quotes, comments, continuations.

/// One line, with the lines that continue it.
#[derive(Default)]
pub struct Row {
    pub number: usize,
    pub words: Vec<String>,
    pub has_open_quote: bool,
}

/// Gives text whose lines end in `\n`, from UTF-8 or from what a byte-order mark names. What is not
/// text becomes U+FFFD, harmless in a comment.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    // `echo >>` leaves half a character at the end of a UTF-16 file.
    let text = text
        .strip_suffix(char::REPLACEMENT_CHARACTER)
        .unwrap_or(&text);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A byte-order mark counts as a blank, since joined files have one in the middle, as does the
/// end-of-file mark of DOS.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{FEFF}' | '\u{200B}' | '\u{1A}')
}

/// Lines pasted from a web page or a manual come with typographic quotes.
fn is_quote(c: char) -> bool {
    matches!(c, '"' | '\u{201C}' | '\u{201D}')
}

pub fn split(text: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut splitter = Splitter::default();
    for (index, line) in text.split('\n').enumerate() {
        if splitter.row.words.is_empty() {
            splitter.row.number = index + 1;
        }
        if !splitter.take_line(line) {
            rows.push(std::mem::take(&mut splitter).row);
        }
    }
    rows.push(splitter.row);
    rows.retain(|row| !row.words.is_empty());
    rows
}

#[derive(Default)]
struct Splitter {
    row: Row,
    in_word: bool,
}

impl Splitter {
    /// Returns whether the next line continues this one. A comment is never continued, so that
    /// it cannot swallow an adapter.
    fn take_line(&mut self, line: &str) -> bool {
        let mut chars = line.trim_end_matches(is_blank).chars();
        while let Some(c) = chars.next() {
            let quoted = self.row.has_open_quote;
            match c {
                '\\' if chars.as_str().is_empty() => {
                    self.in_word = quoted;
                    return true;
                }
                '\\' if quoted => self.word().extend(chars.next()),
                _ if quoted && is_quote(c) => {
                    self.row.has_open_quote = false;
                    self.in_word = false;
                }
                _ if quoted => self.word().push(c),
                _ if is_blank(c) => self.in_word = false,
                '#' if !self.in_word => break,
                _ if !self.in_word && is_quote(c) => {
                    self.word();
                    self.row.has_open_quote = true;
                }
                _ => self.word().push(c),
            }
        }
        false
    }

    /// The word being read, begun here if there is none.
    fn word(&mut self) -> &mut String {
        if !std::mem::replace(&mut self.in_word, true) {
            self.row.words.push(String::new());
        }
        self.row.words.last_mut().expect("a word was begun")
    }
}
